#include "exactop.h"

// nan = isnan(x)
static void nan_kernel(const float *restrict x, bool *restrict nan) {
  for (int32_t i = 0; i < 3; i++) {
    for (int32_t j = 0; j < 1000; j++) {
      const float x_value = x[1000 * i + j];
      nan[1000 * i + j] = x_value != x_value;
    }
  }
}

// infinite = isinf(x)
static void infinite_kernel(const float *restrict x, bool *restrict infinite) {
  for (int32_t i = 0; i < 3; i++) {
    for (int32_t j = 0; j < 1000; j++) {
      infinite[1000 * i + j] = abs_f32(x[1000 * i + j]) == INFINITY;
    }
  }
}

// ordinary = isfinite(x)
static void ordinary_kernel(const float *restrict x, bool *restrict ordinary) {
  for (int32_t i = 0; i < 3; i++) {
    for (int32_t j = 0; j < 1000; j++) {
      ordinary[1000 * i + j] = abs_f32(x[1000 * i + j]) < INFINITY;
    }
  }
}

void float_classes(const float *restrict x, bool *restrict nan, bool *restrict infinite,
    bool *restrict ordinary) {
  nan_kernel(x, nan);

  infinite_kernel(x, infinite);

  ordinary_kernel(x, ordinary);
}

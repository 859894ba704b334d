#include "exactop.h"

// low = min(x, axis=(1,), keepdims=False)
static void low_kernel(const int16_t *restrict x, int16_t *restrict low) {
  for (int32_t i = 0; i < 6; i++) {
    int16_t minimum = 32767;
    for (int32_t k = 0; k < 64; k++) {
      minimum = minimum_i16(minimum, x[64 * i + k]);
    }
    low[i] = minimum;
  }
}

// high = max(x, axis=(1,), keepdims=False)
static void high_kernel(const int16_t *restrict x, int16_t *restrict high) {
  for (int32_t i = 0; i < 6; i++) {
    int16_t maximum = -32768;
    for (int32_t k = 0; k < 64; k++) {
      maximum = maximum_i16(maximum, x[64 * i + k]);
    }
    high[i] = maximum;
  }
}

void extremes(const int16_t *restrict x, int16_t *restrict low, int16_t *restrict high) {
  low_kernel(x, low);

  high_kernel(x, high);
}

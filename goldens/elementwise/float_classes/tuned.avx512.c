#include "exactop.h"

// nan = isnan(x)
static void nan_kernel(const float *restrict x, bool *restrict nan) {
  for (int32_t i_j_outer = 0; i_j_outer < 46; i_j_outer++) {
    #pragma GCC unroll 4
    for (int32_t i_j_inner = 0; i_j_inner < 4; i_j_inner++) {
      const f32x16 x_value = load_f32x16(&x[64 * i_j_outer + 16 * i_j_inner]);
      store_boolx16(&nan[64 * i_j_outer + 16 * i_j_inner], boolx16_from_i32x16(x_value != x_value));
    }
  }
  #pragma GCC unroll 4
  for (int32_t i_j_inner = 0; i_j_inner < 4; i_j_inner++) {
    const f32x16 x_value = load_part_f32x16(x, 16 * i_j_inner + 2944, 0, 56 - 16 * i_j_inner,
        splat_f32x16(0.0f));
    store_part_boolx16(nan, 16 * i_j_inner + 2944, 0, 56 - 16 * i_j_inner,
        boolx16_from_i32x16(x_value != x_value));
  }
}

// infinite = isinf(x)
static void infinite_kernel(const float *restrict x, bool *restrict infinite) {
  for (int32_t i_j_outer = 0; i_j_outer < 46; i_j_outer++) {
    #pragma GCC unroll 4
    for (int32_t i_j_inner = 0; i_j_inner < 4; i_j_inner++) {
      store_boolx16(&infinite[64 * i_j_outer + 16 * i_j_inner],
          boolx16_from_i32x16(abs_f32x16(load_f32x16(&x[64 * i_j_outer + 16 * i_j_inner])) == INFINITY));
    }
  }
  #pragma GCC unroll 4
  for (int32_t i_j_inner = 0; i_j_inner < 4; i_j_inner++) {
    store_part_boolx16(infinite, 16 * i_j_inner + 2944, 0, 56 - 16 * i_j_inner,
        boolx16_from_i32x16(abs_f32x16(load_part_f32x16(x, 16 * i_j_inner + 2944, 0, 56 - 16 * i_j_inner,
        splat_f32x16(0.0f))) == INFINITY));
  }
}

// ordinary = isfinite(x)
static void ordinary_kernel(const float *restrict x, bool *restrict ordinary) {
  for (int32_t i_j_outer = 0; i_j_outer < 46; i_j_outer++) {
    #pragma GCC unroll 4
    for (int32_t i_j_inner = 0; i_j_inner < 4; i_j_inner++) {
      store_boolx16(&ordinary[64 * i_j_outer + 16 * i_j_inner],
          boolx16_from_i32x16(abs_f32x16(load_f32x16(&x[64 * i_j_outer + 16 * i_j_inner])) < INFINITY));
    }
  }
  #pragma GCC unroll 4
  for (int32_t i_j_inner = 0; i_j_inner < 4; i_j_inner++) {
    store_part_boolx16(ordinary, 16 * i_j_inner + 2944, 0, 56 - 16 * i_j_inner,
        boolx16_from_i32x16(abs_f32x16(load_part_f32x16(x, 16 * i_j_inner + 2944, 0, 56 - 16 * i_j_inner,
        splat_f32x16(0.0f))) < INFINITY));
  }
}

void float_classes(const float *restrict x, bool *restrict nan, bool *restrict infinite,
    bool *restrict ordinary) {
  nan_kernel(x, nan);

  infinite_kernel(x, infinite);

  ordinary_kernel(x, ordinary);
}

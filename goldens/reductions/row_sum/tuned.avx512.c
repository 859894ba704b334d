#include "exactop.h"

// y = sum(x, axis=(1,), keepdims=False)
void row_sum(const float *restrict x, float *restrict y) {
  for (int32_t i = 0; i < 8; i++) {
    f32x16 sum[2];
    #pragma GCC unroll 2
    for (int32_t k_inner = 0; k_inner < 2; k_inner++) {
      sum[k_inner] = splat_f32x16(0.0f);
    }
    for (int32_t k_outer = 0; k_outer < 6; k_outer++) {
      #pragma GCC unroll 2
      for (int32_t k_inner = 0; k_inner < 2; k_inner++) {
        const int32_t k = 32 * k_outer + 16 * k_inner;
        sum[k_inner] += load_f32x16(&x[200 * i + k]);
      }
    }
    const i32x16 inside = lanes_between_i32x16(0, 8);
    const f32x16 x_value = load_part_f32x16(x, 200 * i + 192, 0, 8, splat_f32x16(0.0f));
    sum[0] = select_f32x16(inside, sum[0] + x_value, sum[0]);
    f32x16 sum_merged = splat_f32x16(0.0f);
    #pragma GCC unroll 2
    for (int32_t k_inner = 0; k_inner < 2; k_inner++) {
      sum_merged += sum[k_inner];
    }
    y[i] = fold_add_f32x16(sum_merged);
  }
}

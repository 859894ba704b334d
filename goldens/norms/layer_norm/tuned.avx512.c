#include "exactop.h"

// y = layer_norm(x, scale, bias, axis=1, epsilon=9.999999747378752e-06)
void layer_norm(const float *restrict x, const float *restrict scale, const float *restrict bias,
    float *restrict y) {
  for (int32_t i = 0; i < 6; i++) {
    // y_mean
    f32x16 sum = splat_f32x16(0.0f);
    for (int32_t k_outer = 0; k_outer < 6; k_outer++) {
      sum += load_f32x16(&x[96 * i + 16 * k_outer]);
    }
    float y_mean = fold_add_f32x16(sum) / 96.0f;
    // y_factor
    f32x16 sum_2 = splat_f32x16(0.0f);
    for (int32_t k_outer = 0; k_outer < 6; k_outer++) {
      const f32x16 difference = load_f32x16(&x[96 * i + 16 * k_outer]) - y_mean;
      sum_2 = fma_f32x16(difference, difference, sum_2);
    }
    float y_factor = 1.0f / sqrt_f32(fold_add_f32x16(sum_2) / 96.0f + 1e-05f);
    // y
    #pragma GCC unroll 6
    for (int32_t j = 0; j < 6; j++) {
      store_f32x16(&y[96 * i + 16 * j],
          (load_f32x16(&x[96 * i + 16 * j]) - y_mean) * y_factor * load_f32x16(&scale[16 * j])
          + load_f32x16(&bias[16 * j]));
    }
  }
}

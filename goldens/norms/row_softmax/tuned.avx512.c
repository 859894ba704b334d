#include "exactop.h"

// y = softmax(x, axis=1)
void row_softmax(const float *restrict x, float *restrict y) {
  for (int32_t i = 0; i < 3; i++) {
    _Alignas(64) float y_exp[1000];
    // y_max
    f32x16 maximum[4];
    #pragma GCC unroll 4
    for (int32_t k_inner = 0; k_inner < 4; k_inner++) {
      maximum[k_inner] = splat_f32x16(-INFINITY);
    }
    for (int32_t k_outer = 0; k_outer < 15; k_outer++) {
      #pragma GCC unroll 4
      for (int32_t k_inner = 0; k_inner < 4; k_inner++) {
        maximum[k_inner] = larger_f32x16(maximum[k_inner],
            load_f32x16(&x[1000 * i + 64 * k_outer + 16 * k_inner]));
      }
    }
    #pragma GCC unroll 3
    for (int32_t k_inner = 0; k_inner < 3; k_inner++) {
      maximum[k_inner] = select_f32x16(lanes_between_i32x16(0, 40 - 16 * k_inner),
          larger_f32x16(maximum[k_inner],
          load_part_f32x16(x, 1000 * i + 16 * k_inner + 960, 0, 40 - 16 * k_inner, splat_f32x16(0.0f))),
          maximum[k_inner]);
    }
    f32x16 maximum_merged = splat_f32x16(-INFINITY);
    #pragma GCC unroll 4
    for (int32_t k_inner = 0; k_inner < 4; k_inner++) {
      maximum_merged = larger_f32x16(maximum_merged, maximum[k_inner]);
    }
    float y_max = fold_larger_f32x16(maximum_merged);
    // y_exp
    for (int32_t j_outer = 0; j_outer < 15; j_outer++) {
      #pragma GCC unroll 4
      for (int32_t j_inner = 0; j_inner < 4; j_inner++) {
        store_f32x16(&y_exp[64 * j_outer + 16 * j_inner],
            exp_nonpositive_f32x16(load_f32x16(&x[1000 * i + 64 * j_outer + 16 * j_inner]) - y_max));
      }
    }
    #pragma GCC unroll 3
    for (int32_t j_inner = 0; j_inner < 3; j_inner++) {
      store_part_f32x16(y_exp, 16 * j_inner + 960, 0, 40 - 16 * j_inner,
          exp_nonpositive_f32x16(load_part_f32x16(x, 1000 * i + 16 * j_inner + 960, 0, 40 - 16 * j_inner,
          splat_f32x16(0.0f)) - y_max));
    }
    // y_scale
    f32x16 sum[4];
    #pragma GCC unroll 4
    for (int32_t k_inner = 0; k_inner < 4; k_inner++) {
      sum[k_inner] = splat_f32x16(0.0f);
    }
    for (int32_t k_outer = 0; k_outer < 15; k_outer++) {
      #pragma GCC unroll 4
      for (int32_t k_inner = 0; k_inner < 4; k_inner++) {
        sum[k_inner] += load_f32x16(&y_exp[64 * k_outer + 16 * k_inner]);
      }
    }
    #pragma GCC unroll 3
    for (int32_t k_inner = 0; k_inner < 3; k_inner++) {
      sum[k_inner] = select_f32x16(lanes_between_i32x16(0, 40 - 16 * k_inner),
          sum[k_inner] + load_part_f32x16(y_exp, 16 * k_inner + 960, 0, 40 - 16 * k_inner,
          splat_f32x16(0.0f)), sum[k_inner]);
    }
    f32x16 sum_merged = splat_f32x16(0.0f);
    #pragma GCC unroll 4
    for (int32_t k_inner = 0; k_inner < 4; k_inner++) {
      sum_merged += sum[k_inner];
    }
    float y_scale = 1.0f / fold_add_f32x16(sum_merged);
    // y
    for (int32_t j_outer = 0; j_outer < 15; j_outer++) {
      #pragma GCC unroll 4
      for (int32_t j_inner = 0; j_inner < 4; j_inner++) {
        store_f32x16(&y[1000 * i + 64 * j_outer + 16 * j_inner],
            load_f32x16(&y_exp[64 * j_outer + 16 * j_inner]) * y_scale);
      }
    }
    #pragma GCC unroll 3
    for (int32_t j_inner = 0; j_inner < 3; j_inner++) {
      store_part_f32x16(y, 1000 * i + 16 * j_inner + 960, 0, 40 - 16 * j_inner,
          load_part_f32x16(y_exp, 16 * j_inner + 960, 0, 40 - 16 * j_inner, splat_f32x16(0.0f)) * y_scale);
    }
  }
}

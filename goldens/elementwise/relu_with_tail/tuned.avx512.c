#include "exactop.h"

// y = relu(x)
void relu_with_tail(const float *restrict x, float *restrict y) {
  for (int32_t i_j_outer = 0; i_j_outer < 46; i_j_outer++) {
    #pragma GCC unroll 4
    for (int32_t i_j_inner = 0; i_j_inner < 4; i_j_inner++) {
      store_f32x16(&y[64 * i_j_outer + 16 * i_j_inner],
          relu_f32x16(load_f32x16(&x[64 * i_j_outer + 16 * i_j_inner])));
    }
  }
  #pragma GCC unroll 4
  for (int32_t i_j_inner = 0; i_j_inner < 4; i_j_inner++) {
    store_part_f32x16(y, 16 * i_j_inner + 2944, 0, 56 - 16 * i_j_inner,
        relu_f32x16(load_part_f32x16(x, 16 * i_j_inner + 2944, 0, 56 - 16 * i_j_inner, splat_f32x16(0.0f))));
  }
}

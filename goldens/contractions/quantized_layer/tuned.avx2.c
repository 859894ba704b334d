#include "exactop.h"

// total = matmul(total_subtract, total_astype_3)
static void total_rows_kernel(const uint8_t *restrict x, const uint8_t *restrict x_zero,
    int16_t *restrict total_rows) {
  #pragma GCC unroll 8
  for (int32_t i = 0; i < 8; i++) {
    const int32_t i_j = 16 * i;
    store_i16x16(&total_rows[i_j],
        subtract_i16x16(i16x16_from_u8x16(load_u8x16(&x[i_j])), splat_i16x16((int16_t)x_zero[0])));
  }
}

// total = matmul(total_subtract, total_astype_3)
// wide = astype(total, dtype='float32')
// y = multiply(wide, scale)
static void y_kernel(const int8_t *restrict total_weights_packed, const int16_t *restrict total_rows,
    const float *restrict scale, float *restrict y) {
  for (int32_t i_outer = 0; i_outer < 2; i_outer++) {
    i32x8 sum[4][2];
    #pragma GCC unroll 4
    for (int32_t i_inner = 0; i_inner < 4; i_inner++) {
      #pragma GCC unroll 2
      for (int32_t j_outer = 0; j_outer < 2; j_outer++) {
        sum[i_inner][j_outer] = splat_i32x8(0);
      }
    }
    for (int32_t k_outer = 0; k_outer < 8; k_outer++) {
      i16x16 total_weights_fragment[2];
      #pragma GCC unroll 2
      for (int32_t j_outer = 0; j_outer < 2; j_outer++) {
        total_weights_fragment[j_outer] =
            i16x16_from_i8x16(load_i8x16(&total_weights_packed[32 * k_outer + 16 * j_outer]));
      }
      const int32_t k = 2 * k_outer;
      #pragma GCC unroll 4
      for (int32_t i_inner = 0; i_inner < 4; i_inner++) {
        const int32_t i = 4 * i_outer + i_inner;
        i16x2 total_rows_fragment = load_i16x2(&total_rows[16 * i + k]);
        #pragma GCC unroll 2
        for (int32_t j_outer = 0; j_outer < 2; j_outer++) {
          dot2_i16_i32x8(&sum[i_inner][j_outer], &total_rows_fragment, &total_weights_fragment[j_outer]);
        }
      }
    }
    #pragma GCC unroll 4
    for (int32_t i_inner = 0; i_inner < 4; i_inner++) {
      const int32_t i = 4 * i_outer + i_inner;
      #pragma GCC unroll 2
      for (int32_t j_outer = 0; j_outer < 2; j_outer++) {
        const int32_t j = 8 * j_outer;
        const f32x8 wide = f32x8_from_i32x8(sum[i_inner][j_outer]);
        store_f32x8(&y[16 * i + j], wide * load_f32x8(&scale[j]));
      }
    }
  }
}

const int64_t quantized_layer_workspace_bytes = 256;

// `constants` points to the weights as this schedule packs them, which are not the model's own arrays.
// Get them from codegen.packed_constants, or from `exactop emit --bundle`, whose entry checks them.
void quantized_layer(const uint8_t *restrict x, const uint8_t *restrict x_zero, const float *restrict scale,
    float *restrict y, const void *const *constants, char *workspace) {
  int16_t *total_rows = (int16_t *)workspace;
  total_rows_kernel(x, x_zero, total_rows);

  const int8_t *total_weights_packed = (const int8_t *)constants[0];
  y_kernel(total_weights_packed, total_rows, scale, y);
}

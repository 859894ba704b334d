#include "exactop.h"

// total = matmul(total_subtract, total_astype_3)
static void total_rows_kernel(const uint8_t *restrict x, int8_t *restrict total_rows) {
  #pragma GCC unroll 8
  for (int32_t i = 0; i < 8; i++) {
    const int32_t i_j = 16 * i;
    store_i8x16(&total_rows[i_j], i8x16_from_u8x16(load_u8x16(&x[i_j])) ^ splat_i8x16(-128));
  }
}

// total = matmul(total_subtract, total_astype_3)
// wide = astype(total, dtype='float32')
// y = multiply(wide, scale)
static void y_kernel(const int8_t *restrict total_weights_packed, const int8_t *restrict total_rows,
    const uint8_t *restrict x_zero, const int32_t *restrict total_column_sums, const float *restrict scale,
    float *restrict y) {
  for (int32_t j_outer = 0; j_outer < 2; j_outer++) {
    i32x4 sum[8][2];
    #pragma GCC unroll 8
    for (int32_t i = 0; i < 8; i++) {
      #pragma GCC unroll 2
      for (int32_t j_middle = 0; j_middle < 2; j_middle++) {
        sum[i][j_middle] = splat_i32x4(0);
      }
    }
    for (int32_t k_outer = 0; k_outer < 4; k_outer++) {
      i8x16 total_weights_fragment[2];
      #pragma GCC unroll 2
      for (int32_t j_middle = 0; j_middle < 2; j_middle++) {
        total_weights_fragment[j_middle] =
            load_i8x16(&total_weights_packed[128 * j_outer + 32 * k_outer + 16 * j_middle]);
      }
      const int32_t k = 4 * k_outer;
      #pragma GCC unroll 8
      for (int32_t i = 0; i < 8; i++) {
        i8x4 total_rows_fragment = load_i8x4(&total_rows[16 * i + k]);
        #pragma GCC unroll 2
        for (int32_t j_middle = 0; j_middle < 2; j_middle++) {
          dot4_i8_i32x4(&sum[i][j_middle], &total_rows_fragment, &total_weights_fragment[j_middle]);
        }
      }
    }
    #pragma GCC unroll 8
    for (int32_t i = 0; i < 8; i++) {
      #pragma GCC unroll 2
      for (int32_t j_middle = 0; j_middle < 2; j_middle++) {
        const int32_t j = 8 * j_outer + 4 * j_middle;
        const i32x4 total = subtract_i32x4(sum[i][j_middle],
            multiply_i32x4(splat_i32x4(add_i32((int32_t)x_zero[0], -128)),
            load_i32x4(&total_column_sums[j])));
        const f32x4 wide = f32x4_from_i32x4(total);
        store_f32x4(&y[16 * i + j], wide * load_f32x4(&scale[j]));
      }
    }
  }
}

const int64_t quantized_layer_workspace_bytes = 128;

// `constants` points to the weights as this schedule packs them, which are not the model's own arrays.
// Get them from codegen.packed_constants, or from `exactop emit --bundle`, whose entry checks them.
void quantized_layer(const uint8_t *restrict x, const uint8_t *restrict x_zero, const float *restrict scale,
    float *restrict y, const void *const *constants, char *workspace) {
  int8_t *total_rows = (int8_t *)workspace;
  total_rows_kernel(x, total_rows);

  const int8_t *total_weights_packed = (const int8_t *)constants[0];
  const int32_t *total_column_sums = (const int32_t *)constants[1];
  y_kernel(total_weights_packed, total_rows, x_zero, total_column_sums, scale, y);
}

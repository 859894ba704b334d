#include "exactop.h"

// `constants` points to the weights as this schedule packs them, which are not the model's own arrays.
// Get them from codegen.packed_constants, or from `exactop emit --bundle`, whose entry checks them.
// total = matmul(total_subtract, total_astype_3)
// wide = astype(total, dtype='float32')
// y = multiply(wide, scale)
void quantized_layer(const uint8_t *restrict x, const uint8_t *restrict x_zero, const float *restrict scale,
    float *restrict y, const void *const *constants) {
  const int8_t *total_weights_packed = (const int8_t *)constants[0];
  const int32_t *total_column_sums = (const int32_t *)constants[1];
  i32x16 sum[8];
  #pragma GCC unroll 8
  for (int32_t i = 0; i < 8; i++) {
    sum[i] = splat_i32x16(0);
  }
  for (int32_t k_outer = 0; k_outer < 4; k_outer++) {
    i8x64 total_weights_fragment = load_i8x64(&total_weights_packed[64 * k_outer]);
    const int32_t k = 4 * k_outer;
    #pragma GCC unroll 8
    for (int32_t i = 0; i < 8; i++) {
      u8x4 x_fragment = load_u8x4(&x[16 * i + k]);
      dot4_u8_i8_i32x16(&sum[i], &x_fragment, &total_weights_fragment);
    }
  }
  #pragma GCC unroll 8
  for (int32_t i = 0; i < 8; i++) {
    const i32x16 total = subtract_i32x16(sum[i],
        multiply_i32x16(splat_i32x16((int32_t)x_zero[0]), load_i32x16(total_column_sums)));
    const f32x16 wide = f32x16_from_i32x16(total);
    store_f32x16(&y[16 * i], wide * load_f32x16(scale));
  }
}

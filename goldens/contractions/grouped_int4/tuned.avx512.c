#include "exactop.h"

// `constants` points to the weights as this schedule packs them, which are not the model's own arrays.
// Get them from codegen.packed_constants, or from `exactop emit --bundle`, whose entry checks them.
// w_astype = astype(codes, dtype='int32')
// w_astype_2 = astype(zeros, dtype='int32')
// w_broadcast_to = broadcast_to(w_reshape, shape=(2, 16, 32))
// w_subtract = subtract(w_astype, w_reshape_2)
// w_astype_3 = astype(w_subtract, dtype='float32')
// w_broadcast_to_2 = broadcast_to(w_reshape_3, shape=(2, 16, 32))
// w_multiply = multiply(w_astype_3, w_reshape_4)
// y = matmul(x, w)
void grouped_int4(const float *restrict x, float *restrict y, const void *const *constants) {
  const uint8_t *zeros_packed = (const uint8_t *)constants[0];
  const float *scales_packed = (const float *)constants[1];
  const uint8_t *codes_packed = (const uint8_t *)constants[2];
  f32x16 sum[2];
  #pragma GCC unroll 2
  for (int32_t j = 0; j < 2; j++) {
    sum[j] = splat_f32x16(0.0f);
  }
  for (int32_t k_outer = 0; k_outer < 2; k_outer++) {
    _Alignas(64) int32_t w_astype_2_local[32];
    _Alignas(64) float scales_local[32];

    // Decode a tile of w_astype_2
    #pragma GCC unroll 2
    for (int32_t j = 0; j < 2; j++) {
      store_i32x16(&w_astype_2_local[16 * j], unpack_uint4x16(&zeros_packed[16 * k_outer + 8 * j]));
    }

    // Copy a tile of scales
    #pragma GCC unroll 2
    for (int32_t j = 0; j < 2; j++) {
      store_f32x16(&scales_local[16 * j], load_f32x16(&scales_packed[32 * k_outer + 16 * j]));
    }

    // Accumulate the sum of x * (float32(int32(codes) - w_astype_2) * scales)
    for (int32_t k_inner = 0; k_inner < 16; k_inner++) {
      const int32_t k = 16 * k_outer + k_inner;
      #pragma GCC unroll 2
      for (int32_t j = 0; j < 2; j++) {
        const i32x16 w_astype = unpack_uint4x16(&codes_packed[16 * k + 8 * j]);
        const i32x16 w_subtract = subtract_i32x16(w_astype, load_i32x16(&w_astype_2_local[16 * j]));
        const f32x16 w_astype_3 = f32x16_from_i32x16(w_subtract);
        const f32x16 w_multiply = w_astype_3 * load_f32x16(&scales_local[16 * j]);
        sum[j] = axpy_f32x16(x[k], w_multiply, sum[j]);
      }
    }
  }

  // Store y
  #pragma GCC unroll 2
  for (int32_t j = 0; j < 2; j++) {
    store_f32x16(&y[16 * j], sum[j]);
  }
}

#include "exactop.h"

// `constants` points to the weights as this schedule packs them, which are not the model's own arrays.
// Get them from codegen.packed_constants, or from `exactop emit --bundle`, whose entry checks them.
// y_gemm = gemm(x, weight, bias, alpha=1.0, beta=1.0, transpose_a=False, transpose_b=True)
// y = relu(y_gemm)
void dense_layer(const float *restrict x, float *restrict y, const void *const *constants) {
  const float *weight_packed = (const float *)constants[0];
  const float *bias = (const float *)constants[1];
  f32x16 sum[12];
  #pragma GCC unroll 12
  for (int32_t i = 0; i < 12; i++) {
    sum[i] = splat_f32x16(0.0f);
  }
  for (int32_t k = 0; k < 8; k++) {
    #pragma GCC unroll 12
    for (int32_t i = 0; i < 12; i++) {
      sum[i] = axpy_f32x16(x[8 * i + k], load_f32x16(&weight_packed[16 * k]), sum[i]);
    }
  }
  #pragma GCC unroll 12
  for (int32_t i = 0; i < 12; i++) {
    const f32x16 y_gemm = sum[i] + load_f32x16(bias);
    store_f32x16(&y[16 * i], relu_f32x16(y_gemm));
  }
}

#include "exactop.h"

// y_gemm = gemm(x, weight, bias, alpha=1.0, beta=1.0, transpose_a=False, transpose_b=True)
static void y_gemm_kernel(const float *restrict x, const float *restrict weight, const float *restrict bias,
    float *restrict y_gemm) {
  for (int32_t i = 0; i < 12; i++) {
    for (int32_t j = 0; j < 16; j++) {
      float sum = 0.0f;
      for (int32_t k = 0; k < 8; k++) {
        sum += x[8 * i + k] * weight[8 * j + k];
      }
      y_gemm[16 * i + j] = sum + bias[j];
    }
  }
}

// y = relu(y_gemm)
static void y_kernel(const float *restrict y_gemm, float *restrict y) {
  for (int32_t i = 0; i < 12; i++) {
    for (int32_t j = 0; j < 16; j++) {
      const int32_t at = 16 * i + j;
      y[at] = relu_f32(y_gemm[at]);
    }
  }
}

const int64_t dense_layer_workspace_bytes = 768;

// `constants` points to the weights as this schedule packs them, which are not the model's own arrays.
// Get them from codegen.packed_constants, or from `exactop emit --bundle`, whose entry checks them.
void dense_layer(const float *restrict x, float *restrict y, const void *const *constants, char *workspace) {
  const float *weight = (const float *)constants[0];
  const float *bias = (const float *)constants[1];
  float *y_gemm = (float *)workspace;
  y_gemm_kernel(x, weight, bias, y_gemm);

  y_kernel(y_gemm, y);
}

#include "exactop.h"

// y_gemm = gemm(x, weight, bias, alpha=1.0, beta=1.0, transpose_a=False, transpose_b=True)
// y = relu(y_gemm)
EXPORT __global__ __launch_bounds__(256)
void y_kernel(const float *__restrict__ x, const float *__restrict__ weight, const float *__restrict__ bias,
    float *y) {
  __shared__ __align__(16) float x_shared[8][20];
  __shared__ __align__(16) float weight_shared[8][20];
  const int32_t thread_x = threadIdx.x;
  const int32_t thread_y = threadIdx.y;

  // Copy a tile of x into shared memory
  const int32_t i = 8 * thread_y + thread_x / 2;
  const int32_t x_k = 4 * (thread_x % 2);
  if (thread_y < 2) {
    float x_lanes[4];
    load_if_f32x4(x_lanes, i < 12, x, 8 * i + x_k, 0.0f);
    #pragma unroll
    for (int32_t lane = 0; lane < 4; lane++) {
      x_shared[lane + x_k][i] = x_lanes[lane];
    }
  }

  // Copy a tile of weight into shared memory
  if (thread_y < 2) {
    float weight_lanes[4];
    load_f32x4(weight_lanes, &weight[8 * i + x_k]);
    #pragma unroll
    for (int32_t lane = 0; lane < 4; lane++) {
      weight_shared[lane + x_k][i] = weight_lanes[lane];
    }
  }
  __syncthreads();

  // y = relu(sum(x * weight) + bias)
  if (thread_y < 12) {
    float sum = 0.0f;
    #pragma unroll
    for (int32_t k = 0; k < 8; k++) {
      float x_register = x_shared[k][thread_y];
      float weight_register = weight_shared[k][thread_x];
      sum = fma_f32(x_register, weight_register, sum);
    }
    const float y_gemm = sum + bias[thread_x];
    y[16 * thread_y + thread_x] = relu_f32(y_gemm);
  }
}

// `constants` points to the weights as this schedule packs them, which are not the model's own arrays.
// Get them from codegen.packed_constants, or from `exactop emit --bundle`, whose entry checks them.
EXPORT void dense_layer(const float *__restrict__ x, float *__restrict__ y, const void *const *constants) {
  const float *weight = (const float *)constants[0];
  const float *bias = (const float *)constants[1];
  LAUNCH(y_kernel, dim3(1, 1, 1), dim3(16, 16, 1), x, weight, bias, y);
}

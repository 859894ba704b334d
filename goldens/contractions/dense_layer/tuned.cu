#include "exactop.h"

// y_gemm = gemm(x, weight, bias, alpha=1.0, beta=1.0, transpose_a=False, transpose_b=True)
// y = relu(y_gemm)
EXPORT __global__ __launch_bounds__(256)
void y_kernel(const float *__restrict__ x, const float *__restrict__ weight, const float *__restrict__ bias,
    float *y) {
  const int32_t thread_x = threadIdx.x;
  const int32_t thread_y = threadIdx.y;
  __shared__ __align__(16) float x_cache[128];
  __shared__ __align__(16) float weight_cache[128];
  // x_cache
  if (64 * thread_y + 4 * thread_x < 128) {
    float x_lanes[4];
    load_if_f32x4(x_lanes, 8 * thread_y + thread_x / 2 < 12, x, 64 * thread_y + 4 * thread_x, 0.0f);
    #pragma unroll
    for (int32_t lane = 0; lane < 4; lane++) {
      x_cache[64 * (thread_x % 2) + 16 * lane + 8 * thread_y + thread_x / 2] = x_lanes[lane];
    }
  }
  // weight_cache
  if (64 * thread_y + 4 * thread_x < 128) {
    float weight_lanes[4];
    load_f32x4(weight_lanes, &weight[64 * thread_y + 4 * thread_x]);
    #pragma unroll
    for (int32_t lane = 0; lane < 4; lane++) {
      weight_cache[64 * (thread_x % 2) + 16 * lane + 8 * thread_y + thread_x / 2] = weight_lanes[lane];
    }
  }
  __syncthreads();
  // y
  if (thread_y < 12) {
    float sum = 0.0f;
    #pragma unroll
    for (int32_t k_inner = 0; k_inner < 8; k_inner++) {
      // x_cache_cache
      float x_cache_cache = x_cache[16 * k_inner + thread_y];
      // weight_cache_cache
      float weight_cache_cache = weight_cache[16 * k_inner + thread_x];
      // y
      sum = fma_f32(x_cache_cache, weight_cache_cache, sum);
    }
    const float y_gemm = sum + bias[thread_x];
    y[16 * thread_y + thread_x] = relu_f32(y_gemm);
  }
}

EXPORT void dense_layer(const float *__restrict__ x, float *__restrict__ y, const void *const *constants) {
  const float *weight = (const float *)constants[0];
  const float *bias = (const float *)constants[1];
  LAUNCH(y_kernel, dim3(1, 1, 1), dim3(16, 16, 1), x, weight, bias, y);
}

#include "exactop.h"

// y = matmul(a, b)
EXPORT __global__ __launch_bounds__(256)
void y_kernel(const float *__restrict__ a, const float *__restrict__ b, float *y) {
  const int32_t j_outer = blockIdx.x;
  const int32_t i_outer = blockIdx.y;
  const int32_t thread_x = threadIdx.x;
  const int32_t thread_y = threadIdx.y;
  __shared__ __align__(16) float a_cache[544];
  __shared__ __align__(16) float b_cache[512];
  // a_cache
  if (64 * thread_y + 4 * thread_x < 512) {
    float a_lanes[4];
    load_if_f32x4(a_lanes, 16 * i_outer + 2 * thread_y + thread_x / 8 < 100, a,
        512 * i_outer + 64 * thread_y + 4 * thread_x, 0.0f);
    #pragma unroll
    for (int32_t lane = 0; lane < 4; lane++) {
      a_cache[68 * (thread_x % 8) + 17 * lane + 2 * thread_y + thread_x / 8] = a_lanes[lane];
    }
  }
  // b_cache
  if (64 * thread_y + 4 * thread_x < 512) {
    float b_lanes[4];
    const int32_t rest = thread_x % 4;
    load_if_f32x4(b_lanes, 16 * j_outer + 4 * rest < 100, b,
        400 * thread_y + 100 * (thread_x / 4) + 16 * j_outer + 4 * rest, 0.0f);
    float b_cache_lanes[4];
    #pragma unroll
    for (int32_t lane = 0; lane < 4; lane++) {
      b_cache_lanes[lane] = b_lanes[lane];
    }
    store_f32x4(&b_cache[64 * thread_y + 4 * thread_x], b_cache_lanes);
  }
  __syncthreads();
  // y
  if (16 * i_outer + thread_y < 100) {
    if (16 * j_outer + thread_x < 100) {
      float sum = 0.0f;
      #pragma unroll
      for (int32_t k_inner = 0; k_inner < 32; k_inner++) {
        // a_cache_cache
        float a_cache_cache = a_cache[17 * k_inner + thread_y];
        // b_cache_cache
        float b_cache_cache = b_cache[16 * k_inner + thread_x];
        // y
        sum = fma_f32(a_cache_cache, b_cache_cache, sum);
      }
      y[1600 * i_outer + 100 * thread_y + 16 * j_outer + thread_x] = sum;
    }
  }
}

EXPORT void matmul(const float *__restrict__ a, const float *__restrict__ b, float *__restrict__ y) {
  LAUNCH(y_kernel, dim3(7, 7, 1), dim3(16, 16, 1), a, b, y);
}

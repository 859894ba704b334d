#include "exactop.h"

// y = permute_dims(x, axes=(1, 0))
EXPORT __global__ __launch_bounds__(128)
void y_kernel(const float *__restrict__ x, float *y) {
  const int32_t j_outer = blockIdx.x;
  const int32_t thread_x = threadIdx.x;
  const int32_t thread_y = threadIdx.y;
  __shared__ __align__(16) float x_cache[1056];
  // x_cache
  #pragma unroll
  for (int32_t step = 0; step < 2; step++) {
    float x_lanes[4];
    load_if_f32x4(x_lanes, 32 * j_outer + 16 * step + 4 * thread_y + thread_x / 8 < 48, x,
        1024 * j_outer + 512 * step + 128 * thread_y + 4 * thread_x, 0.0f);
    #pragma unroll
    for (int32_t lane = 0; lane < 4; lane++) {
      x_cache[132 * (thread_x % 8) + 33 * lane + 16 * step + 4 * thread_y + thread_x / 8] = x_lanes[lane];
    }
  }
  __syncthreads();
  // y
  #pragma unroll
  for (int32_t i_inner_outer = 0; i_inner_outer < 8; i_inner_outer++) {
    if (32 * j_outer + thread_x < 48) {
      y[192 * i_inner_outer + 48 * thread_y + 32 * j_outer + thread_x] =
          x_cache[132 * i_inner_outer + 33 * thread_y + thread_x];
    }
  }
}

EXPORT void transpose(const float *__restrict__ x, float *__restrict__ y) {
  LAUNCH(y_kernel, dim3(2, 1, 1), dim3(32, 4, 1), x, y);
}

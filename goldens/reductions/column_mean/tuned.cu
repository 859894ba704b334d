#include "exactop.h"

// y = mean(x, axis=(0,), keepdims=False)
EXPORT __global__ __launch_bounds__(256)
void y_kernel(const double *__restrict__ x, double *y) {
  const int32_t i_outer = blockIdx.x;
  const int32_t thread_x = threadIdx.x;
  const int32_t thread_y = threadIdx.y;
  double sum = 0.0;
  if (32 * i_outer + thread_x < 48) {
    #pragma unroll
    for (int32_t k_outer = 0; k_outer < 3; k_outer++) {
      if (8 * k_outer + thread_y < 20) {
        sum += x[384 * k_outer + 48 * thread_y + 32 * i_outer + thread_x];
      }
    }
  }
  double sum_all = sum;
  __shared__ __align__(16) double sum_all_parts[288];
  if (32 * i_outer + thread_x < 48) {
    sum_all_parts[9 * thread_x + thread_y] = sum_all;
  }
  sum_all = 0.0;
  __syncthreads();
  if (32 * i_outer + thread_x < 48) {
    #pragma unroll
    for (int32_t part = 0; part < 8; part++) {
      sum_all += sum_all_parts[9 * thread_x + part];
    }
    if (thread_y < 1) {
      y[32 * i_outer + thread_x] = sum_all / 20.0;
    }
  }
}

EXPORT void column_mean(const double *__restrict__ x, double *__restrict__ y) {
  LAUNCH(y_kernel, dim3(2, 1, 1), dim3(32, 8, 1), x, y);
}

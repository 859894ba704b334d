#include "exactop.h"

// y = matmul(a, v)
EXPORT __global__ __launch_bounds__(128)
void y_kernel(const float *__restrict__ a, const float *__restrict__ v, float *__restrict__ y) {
  const int32_t i_outer = blockIdx.x;
  const int32_t thread_x = threadIdx.x;
  const int32_t thread_y = threadIdx.y;
  float sum[4];
  #pragma unroll
  for (int32_t lane = 0; lane < 4; lane++) {
    sum[lane] = 0.0f;
  }
  if (4 * thread_x < 96) {
    float a_lanes[4];
    load_f32x4(a_lanes, &a[384 * i_outer + 96 * thread_y + 4 * thread_x]);
    float v_lanes[4];
    load_f32x4(v_lanes, &v[4 * thread_x]);
    #pragma unroll
    for (int32_t lane = 0; lane < 4; lane++) {
      sum[lane] = fma_f32(a_lanes[lane], v_lanes[lane], sum[lane]);
    }
  }
  float sum_all = sum[0] + sum[1] + sum[2] + sum[3];
  #pragma unroll
  for (int32_t bit = 0; bit < 5; bit++) {
    const float other_sum_all = exchange_f32(sum_all, bit);
    sum_all += other_sum_all;
  }
  if (thread_x < 1) {
    y[4 * i_outer + thread_y] = sum_all;
  }
}

EXPORT void matrix_vector(const float *__restrict__ a, const float *__restrict__ v, float *__restrict__ y) {
  LAUNCH(y_kernel, dim3(6, 1, 1), dim3(32, 4, 1), a, v, y);
}

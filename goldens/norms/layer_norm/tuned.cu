#include "exactop.h"

// y = layer_norm(x, scale, bias, axis=1, epsilon=9.999999747378752e-06)
EXPORT __global__ __launch_bounds__(128)
void y_kernel(const float *__restrict__ x, const float *__restrict__ scale, const float *__restrict__ bias,
    float *__restrict__ y) {
  const int32_t i_outer = blockIdx.x;
  const int32_t thread_x = threadIdx.x;
  const int32_t thread_y = threadIdx.y;
  // y_mean
  float sum[4];
  #pragma unroll
  for (int32_t lane = 0; lane < 4; lane++) {
    sum[lane] = 0.0f;
  }
  if (4 * i_outer + thread_y < 6) {
    if (4 * i_outer + thread_y < 6) {
      if (4 * thread_x < 96) {
        float x_lanes[4];
        load_f32x4(x_lanes, &x[384 * i_outer + 96 * thread_y + 4 * thread_x]);
        #pragma unroll
        for (int32_t lane = 0; lane < 4; lane++) {
          sum[lane] += x_lanes[lane];
        }
      }
    }
  }
  float sum_all = sum[0] + sum[1] + sum[2] + sum[3];
  #pragma unroll
  for (int32_t bit = 0; bit < 5; bit++) {
    const float other_sum_all = exchange_f32(sum_all, bit);
    sum_all += other_sum_all;
  }
  float y_mean;
  if (4 * i_outer + thread_y < 6) {
    y_mean = sum_all / 96.0f;
  }
  // y_factor
  float sum_2[4];
  #pragma unroll
  for (int32_t lane = 0; lane < 4; lane++) {
    sum_2[lane] = 0.0f;
  }
  if (4 * i_outer + thread_y < 6) {
    if (4 * i_outer + thread_y < 6) {
      if (4 * thread_x < 96) {
        float x_lanes[4];
        load_f32x4(x_lanes, &x[384 * i_outer + 96 * thread_y + 4 * thread_x]);
        #pragma unroll
        for (int32_t lane = 0; lane < 4; lane++) {
          const float difference = x_lanes[lane] - y_mean;
          sum_2[lane] += difference * difference;
        }
      }
    }
  }
  float sum_all_2 = sum_2[0] + sum_2[1] + sum_2[2] + sum_2[3];
  #pragma unroll
  for (int32_t bit = 0; bit < 5; bit++) {
    const float other_sum_all = exchange_f32(sum_all_2, bit);
    sum_all_2 += other_sum_all;
  }
  float y_factor;
  if (4 * i_outer + thread_y < 6) {
    y_factor = 1.0f / sqrt_f32(sum_all_2 / 96.0f + 1e-05f);
  }
  // y
  if (4 * i_outer + thread_y < 6) {
    if (4 * thread_x < 96) {
      float x_lanes[4];
      load_f32x4(x_lanes, &x[384 * i_outer + 96 * thread_y + 4 * thread_x]);
      float scale_lanes[4];
      load_f32x4(scale_lanes, &scale[4 * thread_x]);
      float bias_lanes[4];
      load_f32x4(bias_lanes, &bias[4 * thread_x]);
      float y_lanes[4];
      #pragma unroll
      for (int32_t lane = 0; lane < 4; lane++) {
        y_lanes[lane] = (x_lanes[lane] - y_mean) * y_factor * scale_lanes[lane] + bias_lanes[lane];
      }
      store_f32x4(&y[384 * i_outer + 96 * thread_y + 4 * thread_x], y_lanes);
    }
  }
}

EXPORT void layer_norm(const float *__restrict__ x, const float *__restrict__ scale,
    const float *__restrict__ bias, float *__restrict__ y) {
  LAUNCH(y_kernel, dim3(2, 1, 1), dim3(32, 4, 1), x, scale, bias, y);
}

#include "exactop.h"

// y = conv(x, weight, stride=(1, 1), padding=(0, 0, 0, 0), dilation=(1, 1), groups=1)
EXPORT __global__ __launch_bounds__(256)
void y_kernel(const float *__restrict__ weight, const float *__restrict__ x, float *y) {
  const int32_t n_oh_ow_outer = blockIdx.x;
  const int32_t f_outer = blockIdx.y;
  const int32_t thread_x = threadIdx.x;
  const int32_t thread_y = threadIdx.y;
  float sum = 0.0f;
  float weight_cache_next[4];
  if (64 * thread_y + 4 * thread_x < 256) {
    load_f32x4(weight_cache_next,
        &weight[2304 * f_outer + 576 * thread_y + 144 * (thread_x / 4) + 4 * (thread_x % 4)]);
  }
  float x_cache_next = 16 * n_oh_ow_outer + thread_x < 50
      ? x[784 * ((16 * n_oh_ow_outer + thread_x) / 25) + 49 * (thread_y / 9)
      + 7 * ((16 * n_oh_ow_outer + thread_x) / 5 % 5) + 7 * (thread_y / 3 % 3)
      + (16 * n_oh_ow_outer + thread_x) % 5 + thread_y % 3] : 0.0f;
  for (int32_t c_kh_kw_outer = 0; c_kh_kw_outer < 9; c_kh_kw_outer++) {
    __shared__ __align__(16) float weight_cache[544];
    __shared__ __align__(16) float x_cache[512];
    // weight_cache
    #pragma unroll
    for (int32_t lane = 0; lane < 4; lane++) {
      if (64 * thread_y + 4 * thread_x + lane < 256) {
        weight_cache[272 * (c_kh_kw_outer % 2) + 68 * (thread_x % 4) + 17 * lane + 4 * thread_y
            + thread_x / 4] = weight_cache_next[lane];
      }
    }
    // x_cache
    x_cache[256 * (c_kh_kw_outer % 2) + 16 * thread_y + thread_x] = x_cache_next;
    // the next trip's tiles
    if (c_kh_kw_outer < 8) {
      if (64 * thread_y + 4 * thread_x < 256) {
        load_f32x4(weight_cache_next,
            &weight[2304 * f_outer + 576 * thread_y + 144 * (thread_x / 4) + 16 * c_kh_kw_outer
            + 4 * (thread_x % 4) + 16]);
      }
      x_cache_next = 16 * n_oh_ow_outer + thread_x < 50
          ? x[784 * ((16 * n_oh_ow_outer + thread_x) / 25) + 49 * ((16 * c_kh_kw_outer + thread_y + 7) / 9)
          + 7 * (((16 * c_kh_kw_outer + thread_y + 1) / 3 + 2) % 3)
          + 7 * ((16 * n_oh_ow_outer + thread_x) / 5 % 5) + (16 * c_kh_kw_outer + thread_y + 1) % 3
          + (16 * n_oh_ow_outer + thread_x) % 5 + 49] : 0.0f;
    }
    __syncthreads();
    // y
    #pragma unroll
    for (int32_t c_kh_kw_inner = 0; c_kh_kw_inner < 16; c_kh_kw_inner++) {
      // weight_cache_cache
      float weight_cache_cache = weight_cache[272 * (c_kh_kw_outer % 2) + 17 * c_kh_kw_inner + thread_y];
      // x_cache_cache
      float x_cache_cache = x_cache[256 * (c_kh_kw_outer % 2) + 16 * c_kh_kw_inner + thread_x];
      // y
      sum = fma_f32(x_cache_cache, weight_cache_cache, sum);
    }
  }
  if (16 * n_oh_ow_outer + thread_x < 50) {
    y[800 * ((16 * n_oh_ow_outer + thread_x) / 25) + 400 * f_outer + 25 * thread_y
        + 5 * ((16 * n_oh_ow_outer + thread_x) / 5 % 5) + (16 * n_oh_ow_outer + thread_x) % 5] = sum;
  }
}

EXPORT void conv3x3(const float *__restrict__ x, const float *__restrict__ weight, float *__restrict__ y) {
  LAUNCH(y_kernel, dim3(4, 2, 1), dim3(16, 16, 1), weight, x, y);
}

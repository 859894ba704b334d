#include "exactop.h"

// a_wide = astype(a, dtype='float32')
// b_wide = astype(b, dtype='float32')
// product = matmul(a_wide, b_wide)
// by_rows = multiply(product, a_scale)
// y = multiply(by_rows, b_scale)
EXPORT __global__ __launch_bounds__(256)
void y_kernel(const e4m3fn *__restrict__ a, const e4m3fn *__restrict__ b, const float *__restrict__ a_scale,
    const float *__restrict__ b_scale, float *y) {
  __shared__ __align__(16) float a_wide_shared[32][17];
  __shared__ __align__(16) float b_wide_shared[32][16];
  const int32_t j_block = blockIdx.x;
  const int32_t thread_x = threadIdx.x;
  const int32_t thread_y = threadIdx.y;

  // Decode a tile of a_wide into shared memory
  if (thread_y < 8) {
    const int32_t i = 2 * thread_y + thread_x / 8;
    const int32_t k = 4 * (thread_x % 8);
    e4m3fn a_lanes[4];
    load_e4m3fnx4(a_lanes, &a[32 * i + k]);
    #pragma unroll
    for (int32_t lane = 0; lane < 4; lane++) {
      a_wide_shared[k + lane][i] = f32_from_e4m3fn(a_lanes[lane]);
    }
  }

  // Decode a tile of b_wide into shared memory
  if (thread_y < 8) {
    const int32_t k = 4 * thread_y + thread_x / 4;
    const int32_t j_inner = 4 * (thread_x % 4);
    const int32_t j = 16 * j_block + j_inner;
    e4m3fn b_lanes[4];
    load_e4m3fnx4(b_lanes, &b[32 * k + j]);
    float b_wide_shared_lanes[4];
    #pragma unroll
    for (int32_t lane = 0; lane < 4; lane++) {
      b_wide_shared_lanes[lane] = f32_from_e4m3fn(b_lanes[lane]);
    }
    store_f32x4(&b_wide_shared[k][j_inner], b_wide_shared_lanes);
  }
  __syncthreads();

  // y = sum(a_wide * b_wide) * a_scale * b_scale
  float sum = 0.0f;
  #pragma unroll
  for (int32_t k = 0; k < 32; k++) {
    float a_wide_register = a_wide_shared[k][thread_y];
    float b_wide_register = b_wide_shared[k][thread_x];
    sum = fma_f32(a_wide_register, b_wide_register, sum);
  }
  const int32_t j = 16 * j_block + thread_x;
  const float by_rows = sum * a_scale[thread_y];
  y[32 * thread_y + j] = by_rows * b_scale[j];
}

EXPORT void scaled_float8(const e4m3fn *__restrict__ a, const e4m3fn *__restrict__ b,
    const float *__restrict__ a_scale, const float *__restrict__ b_scale, float *__restrict__ y) {
  LAUNCH(y_kernel, dim3(2, 1, 1), dim3(16, 16, 1), a, b, a_scale, b_scale, y);
}

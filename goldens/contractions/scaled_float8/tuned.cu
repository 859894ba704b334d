#include "exactop.h"

// Pack b in the order in which it is read
EXPORT __global__ __launch_bounds__(128)
void b_packed_kernel(const e4m3fn *__restrict__ b, e4m3fn *b_packed) {
  __shared__ __align__(16) e4m3fn b_shared[8][132];
  const int32_t thread_x = threadIdx.x;
  const int32_t thread_y = threadIdx.y;

  // Copy a tile of b into shared memory
  if (thread_y < 2) {
    const int32_t k = 16 * thread_y + thread_x / 2;
    const int32_t thread_x_mod_2 = thread_x % 2;
    const int32_t j = 16 * thread_x_mod_2;
    e4m3fn b_lanes[16];
    load_e4m3fnx16(b_lanes, &b[32 * k + j]);
    #pragma unroll
    for (int32_t lane = 0; lane < 16; lane++) {
      b_shared[4 * thread_x_mod_2 + lane / 4][32 * (lane % 4) + k] = b_lanes[lane];
    }
  }
  __syncthreads();

  // Store b from b
  #pragma unroll
  for (int32_t j_middle = 0; j_middle < 8; j_middle++) {
    const int32_t j = 4 * j_middle + thread_y;
    b_packed[32 * j + thread_x] = b_shared[j_middle][32 * thread_y + thread_x];
  }
}

// a_wide = astype(a, dtype='float32')
// b_wide = astype(b, dtype='float32')
// product = matmul(a_wide, b_wide)
// by_rows = multiply(product, a_scale)
// y = multiply(by_rows, b_scale)
EXPORT __global__ __launch_bounds__(32)
void y_kernel(const e4m3fn *__restrict__ a, const e4m3fn *__restrict__ b_packed,
    const float *__restrict__ a_scale, const float *__restrict__ b_scale, float *y) {
  __shared__ __align__(16) e4m3fn a_shared[16][32];
  __shared__ __align__(16) e4m3fn b_shared[32][32];
  const int32_t thread_x = threadIdx.x;

  // Copy a tile of a into shared memory. Its 16-byte chunks are swizzled against bank conflicts
  e4m3fn a_lanes[16];
  load_e4m3fnx16(a_lanes, &a[16 * thread_x]);
  const int32_t a_i = thread_x / 2;
  const int32_t thread_x_mod_2 = thread_x % 2;
  const int32_t thread_x_div_8_mod_2 = thread_x / 8 % 2;
  const int32_t written_chunk = thread_x_mod_2 ^ thread_x_div_8_mod_2;
  store_e4m3fnx16(&a_shared[a_i][16 * written_chunk], a_lanes);

  // Copy a tile of b into shared memory. Its 16-byte chunks are swizzled against bank conflicts
  const int32_t k = 16 * thread_x_mod_2;
  #pragma unroll
  for (int32_t step = 0; step < 2; step++) {
    const int32_t j = 16 * step + a_i;
    e4m3fn b_packed_lanes[16];
    load_e4m3fnx16(b_packed_lanes, &b_packed[32 * j + k]);
    store_e4m3fnx16(&b_shared[j][16 * written_chunk], b_packed_lanes);
  }
  __syncthreads();

  // y = sum(float32(a) * float32(b)) * a_scale * b_scale
  const int32_t a_i_2 = thread_x % 16;
  const int32_t thread_x_div_4 = thread_x / 4;
  const int32_t thread_x_div_4_mod_2 = thread_x_div_4 % 2;
  const int32_t a_chunk = (thread_x / 16) ^ thread_x_div_4_mod_2;
  const int32_t b_chunk = thread_x_div_8_mod_2 ^ thread_x_div_4_mod_2;
  #pragma unroll
  for (int32_t j_middle = 0; j_middle < 4; j_middle++) {
    // A warp sums a tile of 16 x 8 results. A lane holds a pair in each half of a tile
    float sum[4];
    #pragma unroll
    for (int32_t element = 0; element < 4; element++) {
      sum[element] = 0.0f;
    }

    // The warp multiplies fragments of 16 x 32 and 32 x 8, of which a lane holds 16 and 8 elements
    e4m3fn a_fragment[16];
    load_matrices_e4m3fnx16(a_fragment, &a_shared[a_i_2][16 * a_chunk]);
    const int32_t b_j = 8 * j_middle + thread_x % 8;
    e4m3fn b_fragment[8];
    load_matrices_e4m3fnx8(b_fragment, &b_shared[b_j][16 * b_chunk]);
    mma_m16n8k32_e4m3fn(sum, a_fragment, b_fragment);

    // Store y
    const int32_t j = 8 * j_middle + 2 * (thread_x % 4);
    #pragma unroll
    for (int32_t half = 0; half < 2; half++) {
      float b_scale_lanes[2];
      load_f32x2(b_scale_lanes, &b_scale[j]);
      const int32_t i = 8 * half + thread_x_div_4;
      float y_lanes[2];
      #pragma unroll
      for (int32_t lane = 0; lane < 2; lane++) {
        const float by_rows = sum[2 * half + lane] * a_scale[i];
        y_lanes[lane] = by_rows * b_scale_lanes[lane];
      }
      store_f32x2(&y[32 * i + j], y_lanes);
    }
  }
}

EXPORT const int64_t scaled_float8_workspace_bytes = 1024;

EXPORT void scaled_float8(const e4m3fn *__restrict__ a, const e4m3fn *__restrict__ b,
    const float *__restrict__ a_scale, const float *__restrict__ b_scale, float *__restrict__ y,
    char *workspace) {
  e4m3fn *b_packed = (e4m3fn *)workspace;
  LAUNCH(b_packed_kernel, dim3(1, 1, 1), dim3(32, 4, 1), b, b_packed);

  LAUNCH(y_kernel, dim3(1, 1, 1), dim3(32, 1, 1), a, b_packed, a_scale, b_scale, y);
}

#include "exactop.h"

// w_astype = astype(codes, dtype='int32')
// w_astype_2 = astype(zeros, dtype='int32')
// w_broadcast_to = broadcast_to(w_reshape, shape=(2, 16, 32))
// w_subtract = subtract(w_astype, w_reshape_2)
// w_astype_3 = astype(w_subtract, dtype='float32')
// w_broadcast_to_2 = broadcast_to(w_reshape_3, shape=(2, 16, 32))
// w_multiply = multiply(w_astype_3, w_reshape_4)
// y = matmul(x, w)
EXPORT __global__ __launch_bounds__(64)
void y_kernel(const uint8_t *__restrict__ zeros_packed, const float *__restrict__ scales_packed,
    const float *__restrict__ x, const uint8_t *__restrict__ codes_packed, float *y) {
  __shared__ __align__(16) float sum_all_parts[32][3];
  const int32_t thread_x = threadIdx.x;
  const int32_t thread_y = threadIdx.y;
  float sum[16];
  #pragma unroll
  for (int32_t lane = 0; lane < 16; lane++) {
    sum[lane] = 0.0f;
  }

  // Decode w_astype_2
  int32_t w_astype_2_register = (int32_t)unpack_uint4(zeros_packed, 32 * thread_y + thread_x);

  // Copy a tile of scales
  float scales_register = scales_packed[32 * thread_y + thread_x];

  // Accumulate the sum of x * (float32(int32(codes) - w_astype_2) * scales)
  const int32_t k = 16 * thread_y;
  float x_lanes[16];
  load_f32x16(x_lanes, &x[k]);
  uint8_t codes_packed_lanes[16];
  load_packed_uint4x16(codes_packed_lanes, &codes_packed[256 * thread_y + 8 * thread_x]);
  #pragma unroll
  for (int32_t lane = 0; lane < 16; lane++) {
    const int32_t w_astype = (int32_t)codes_packed_lanes[lane];
    const int32_t w_subtract = subtract_i32(w_astype, w_astype_2_register);
    const float w_astype_3 = (float)w_subtract;
    const float w_multiply = w_astype_3 * scales_register;
    sum[lane] = fma_f32(x_lanes[lane], w_multiply, sum[lane]);
  }

  // Store y
  float sum_all = sum[0] + sum[1] + sum[2] + sum[3] + sum[4] + sum[5] + sum[6] + sum[7] + sum[8] + sum[9]
      + sum[10] + sum[11] + sum[12] + sum[13] + sum[14] + sum[15];

  // Merge 2 partial results through shared memory
  sum_all_parts[thread_x][thread_y] = sum_all;
  sum_all = 0.0f;
  __syncthreads();
  #pragma unroll
  for (int32_t part = 0; part < 2; part++) {
    sum_all += sum_all_parts[thread_x][part];
  }
  if (thread_y == 0) {
    y[thread_x] = sum_all;
  }
}

// `constants` points to the weights as this schedule packs them, which are not the model's own arrays.
// Get them from codegen.packed_constants, or from `exactop emit --bundle`, whose entry checks them.
EXPORT void grouped_int4(const float *__restrict__ x, float *__restrict__ y, const void *const *constants) {
  const uint8_t *zeros_packed = (const uint8_t *)constants[0];
  const float *scales_packed = (const float *)constants[1];
  const uint8_t *codes_packed = (const uint8_t *)constants[2];
  LAUNCH(y_kernel, dim3(1, 1, 1), dim3(32, 2, 1), zeros_packed, scales_packed, x, codes_packed, y);
}

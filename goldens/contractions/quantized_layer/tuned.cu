#include "exactop.h"

// total = matmul(total_subtract, total_astype_3)
// wide = astype(total, dtype='float32')
// y = multiply(wide, scale)
EXPORT __global__ __launch_bounds__(32)
void y_kernel(const uint8_t *__restrict__ x, const int8_t *__restrict__ weight_packed,
    const uint8_t *__restrict__ x_zero, const int32_t *__restrict__ total_column_sums,
    const float *__restrict__ scale, float *y) {
  __shared__ __align__(16) uint8_t x_shared[16][32];
  __shared__ __align__(16) int8_t weight_shared[32][32];
  const int32_t thread_x = threadIdx.x;

  // Copy a tile of x into shared memory. Its 16-byte chunks are swizzled against bank conflicts
  const int32_t x_i = thread_x / 2;
  const int32_t thread_x_mod_2 = thread_x % 2;
  const int32_t k = 16 * thread_x_mod_2;
  uint8_t x_lanes[16];
  load_if_u8x16(x_lanes, x_i < 8 && k < 16, x, 16 * x_i + k, 0);
  const int32_t thread_x_div_8_mod_2 = thread_x / 8 % 2;
  const int32_t written_chunk = thread_x_mod_2 ^ thread_x_div_8_mod_2;
  store_u8x16(&x_shared[x_i][16 * written_chunk], x_lanes);

  // Copy a tile of weight into shared memory. Its 16-byte chunks are swizzled against bank conflicts
  #pragma unroll
  for (int32_t step = 0; step < 2; step++) {
    const int32_t j = 16 * step + x_i;
    int8_t weight_packed_lanes[16];
    load_i8x16(weight_packed_lanes, &weight_packed[32 * j + k]);
    store_i8x16(&weight_shared[j][16 * written_chunk], weight_packed_lanes);
  }
  __syncthreads();

  // y = float32(sum(int32(x) * int32(weight)) - int32(x_zero) * total_column_sums) * scale
  const int32_t x_i_2 = thread_x % 16;
  const int32_t thread_x_div_4 = thread_x / 4;
  const int32_t thread_x_div_4_mod_2 = thread_x_div_4 % 2;
  const int32_t x_chunk = (thread_x / 16) ^ thread_x_div_4_mod_2;
  const int32_t weight_chunk = thread_x_div_8_mod_2 ^ thread_x_div_4_mod_2;
  #pragma unroll
  for (int32_t j_middle = 0; j_middle < 4; j_middle++) {
    // A warp sums a tile of 16 x 8 results. A lane holds a pair in each half of a tile
    int32_t sum[4];
    #pragma unroll
    for (int32_t element = 0; element < 4; element++) {
      sum[element] = 0;
    }

    // The warp multiplies fragments of 16 x 32 and 32 x 8, of which a lane holds 16 and 8 elements
    uint8_t x_fragment[16];
    load_matrices_u8x16(x_fragment, &x_shared[x_i_2][16 * x_chunk]);
    const int32_t weight_j = 8 * j_middle + thread_x % 8;
    int8_t weight_fragment[8];
    load_matrices_i8x8(weight_fragment, &weight_shared[weight_j][16 * weight_chunk]);
    mma_m16n8k32_u8_i8(sum, x_fragment, weight_fragment);

    // Store y
    const int32_t j = 8 * j_middle + 2 * (thread_x % 4);
    if (j < 16) {
      #pragma unroll
      for (int32_t half = 0; half < 2; half++) {
        const int32_t i = 8 * half + thread_x_div_4;
        if (i < 8) {
          int32_t total_column_sums_lanes[2];
          load_i32x2(total_column_sums_lanes, &total_column_sums[j]);
          float scale_lanes[2];
          load_f32x2(scale_lanes, &scale[j]);
          float y_lanes[2];
          #pragma unroll
          for (int32_t lane = 0; lane < 2; lane++) {
            const int32_t total = subtract_i32(sum[2 * half + lane],
                multiply_i32((int32_t)x_zero[0], total_column_sums_lanes[lane]));
            const float wide = (float)total;
            y_lanes[lane] = wide * scale_lanes[lane];
          }
          store_f32x2(&y[16 * i + j], y_lanes);
        }
      }
    }
  }
}

// `constants` points to the weights as this schedule packs them, which are not the model's own arrays.
// Get them from codegen.packed_constants, or from `exactop emit --bundle`, whose entry checks them.
EXPORT void quantized_layer(const uint8_t *__restrict__ x, const uint8_t *__restrict__ x_zero,
    const float *__restrict__ scale, float *__restrict__ y, const void *const *constants) {
  const int8_t *weight_packed = (const int8_t *)constants[0];
  const int32_t *total_column_sums = (const int32_t *)constants[1];
  LAUNCH(y_kernel, dim3(1, 1, 1), dim3(32, 1, 1), x, weight_packed, x_zero, total_column_sums, scale, y);
}

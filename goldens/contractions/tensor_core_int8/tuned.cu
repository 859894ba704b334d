#include "exactop.h"

// b_turned = permute_dims(b, axes=(1, 0))
// y = matmul(y_astype, y_astype_2)
EXPORT __global__ __launch_bounds__(32)
void y_kernel(const uint8_t *__restrict__ a, const int8_t *__restrict__ b, int32_t *y) {
  __shared__ __align__(16) uint8_t a_shared[3][16][128];
  __shared__ __align__(16) int8_t b_shared[3][32][128];
  const int32_t thread_x = threadIdx.x;

  // A warp sums 4 tiles of 16 x 8 results. A lane holds a pair in each half of a tile
  int32_t sum[4][4];
  #pragma unroll
  for (int32_t j_middle = 0; j_middle < 4; j_middle++) {
    #pragma unroll
    for (int32_t element = 0; element < 4; element++) {
      sum[j_middle][element] = 0;
    }
  }

  // The tiles have 3 slots, which are filled in turn while the warps work on another
  const int32_t thread_x_div_8 = thread_x / 8;
  const int32_t thread_x_mod_8 = thread_x % 8;
  const int32_t k_inner = 16 * thread_x_mod_8;
  #pragma unroll
  for (int32_t stage = 0; stage < 2; stage++) {
    // Copy a tile of a into shared memory. Its 16-byte chunks are swizzled against bank conflicts
    const int32_t k = 128 * stage + k_inner;
    #pragma unroll
    for (int32_t step = 0; step < 4; step++) {
      const int32_t i = 4 * step + thread_x_div_8;
      const int32_t written_chunk = thread_x_mod_8 ^ (4 * (step % 2) + thread_x_div_8);
      copy_async_if_u8x16(&a_shared[stage][i][16 * written_chunk], true, a, 288 * i + k);
    }

    // Copy a tile of b into shared memory. Its 16-byte chunks are swizzled against bank conflicts
    #pragma unroll
    for (int32_t step = 0; step < 8; step++) {
      const int32_t j = 4 * step + thread_x_div_8;
      const int32_t written_chunk = thread_x_mod_8 ^ (4 * (step % 2) + thread_x_div_8);
      copy_async_if_i8x16(&b_shared[stage][j][16 * written_chunk], true, b, 288 * j + k);
    }
    commit_copies();
  }
  const int32_t k = k_inner + 256;
  const int32_t a_i = thread_x % 16;
  const int32_t thread_x_div_16 = thread_x / 16;
  for (int32_t k_outer = 0; k_outer < 3; k_outer++) {
    // Wait for this trip's tiles, and until every warp has done with the last trip's
    wait_for_copies(1);
    __syncthreads();
    if (k_outer == 0) {
      // Copy a tile of a into shared memory. Its 16-byte chunks are swizzled against bank conflicts
      #pragma unroll
      for (int32_t step = 0; step < 4; step++) {
        const int32_t i = 4 * step + thread_x_div_8;
        const int32_t written_chunk = thread_x_mod_8 ^ (4 * (step % 2) + thread_x_div_8);
        copy_async_if_u8x16(&a_shared[2][i][16 * written_chunk], k_inner < 32, a, 288 * i + k);
      }

      // Copy a tile of b into shared memory. Its 16-byte chunks are swizzled against bank conflicts
      #pragma unroll
      for (int32_t step = 0; step < 8; step++) {
        const int32_t j = 4 * step + thread_x_div_8;
        const int32_t written_chunk = thread_x_mod_8 ^ (4 * (step % 2) + thread_x_div_8);
        copy_async_if_i8x16(&b_shared[2][j][16 * written_chunk], k_inner < 32, b, 288 * j + k);
      }
    }
    commit_copies();

    // Accumulate the sum of int32(a) * int32(b)
    #pragma unroll
    for (int32_t k_middle = 0; k_middle < 4; k_middle++) {
      // The warp multiplies fragments of 16 x 32 and 32 x 8, of which a lane holds 16 and 8 elements
      const int32_t a_chunk = (2 * k_middle + thread_x_div_16) ^ thread_x_mod_8;
      uint8_t a_fragment[16];
      load_matrices_u8x16(a_fragment, &a_shared[k_outer][a_i][16 * a_chunk]);
      const int32_t b_chunk = (2 * k_middle + thread_x_div_8 % 2) ^ thread_x_mod_8;
      int8_t b_fragment[4][8];
      #pragma unroll
      for (int32_t j_pair = 0; j_pair < 2; j_pair++) {
        const int32_t j = 16 * j_pair + 8 * thread_x_div_16 + thread_x_mod_8;
        load_matrices_i8x16(b_fragment[2 * j_pair], &b_shared[k_outer][j][16 * b_chunk]);
      }
      #pragma unroll
      for (int32_t j_middle = 0; j_middle < 4; j_middle++) {
        mma_m16n8k32_u8_i8(sum[j_middle], a_fragment, b_fragment[j_middle]);
      }
    }
  }

  // Store y
  #pragma unroll
  for (int32_t j_middle = 0; j_middle < 4; j_middle++) {
    const int32_t j = 8 * j_middle + 2 * (thread_x % 4);
    #pragma unroll
    for (int32_t half = 0; half < 2; half++) {
      const int32_t i = 8 * half + thread_x / 4;
      store_i32x2(&y[32 * i + j], &sum[j_middle][2 * half]);
    }
  }
}

EXPORT void tensor_core_int8(const uint8_t *__restrict__ a, const int8_t *__restrict__ b,
    int32_t *__restrict__ y) {
  LAUNCH(y_kernel, dim3(1, 1, 1), dim3(32, 1, 1), a, b, y);
}

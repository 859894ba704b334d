#include "exactop.h"

// y = matmul(a, b)
EXPORT __global__ __launch_bounds__(32)
void y_kernel(const f16 *__restrict__ a, const f16 *__restrict__ b, f16 *y) {
  __shared__ __align__(16) f16 a_shared[4][16][64];
  __shared__ __align__(16) f16 b_shared[4][64][32];
  const int32_t j_block = blockIdx.x;
  const int32_t i_block = blockIdx.y;
  const int32_t thread_x = threadIdx.x;

  // A warp sums 4 tiles of 16 x 8 results. A lane holds a pair in each half of a tile
  float sum[4][4];
  #pragma unroll
  for (int32_t j_middle = 0; j_middle < 4; j_middle++) {
    #pragma unroll
    for (int32_t element = 0; element < 4; element++) {
      sum[j_middle][element] = 0.0f;
    }
  }

  // The tiles have 4 slots, which are filled in turn while the warps work on another
  const int32_t thread_x_div_8 = thread_x / 8;
  const int32_t thread_x_mod_8 = thread_x % 8;
  const int32_t a_k_inner = 8 * thread_x_mod_8;
  const int32_t thread_x_div_4 = thread_x / 4;
  const int32_t thread_x_mod_4 = thread_x % 4;
  const int32_t b_written_chunk = thread_x_mod_4 ^ thread_x_div_8;
  const int32_t b_j = 32 * j_block + 8 * thread_x_mod_4;
  #pragma unroll
  for (int32_t stage = 0; stage < 3; stage++) {
    // Copy a tile of a into shared memory. Its 16-byte chunks are swizzled against bank conflicts
    const int32_t a_k = 64 * stage + a_k_inner;
    #pragma unroll
    for (int32_t step = 0; step < 4; step++) {
      const int32_t i_inner = 4 * step + thread_x_div_8;
      const int32_t written_chunk = thread_x_mod_8 ^ (4 * (step % 2) + thread_x_div_8);
      const int32_t i = 16 * i_block + i_inner;
      copy_async_f16x8(&a_shared[stage][i_inner][8 * written_chunk], &a[256 * i + a_k]);
    }

    // Copy a tile of b into shared memory. Its 16-byte chunks are swizzled against bank conflicts
    #pragma unroll
    for (int32_t step = 0; step < 8; step++) {
      const int32_t k_inner = 8 * step + thread_x_div_4;
      const int32_t k = 64 * stage + k_inner;
      copy_async_f16x8(&b_shared[stage][k_inner][8 * b_written_chunk], &b[64 * k + b_j]);
    }
    commit_copies();
  }
  const int32_t a_k = a_k_inner + 192;
  const int32_t a_i_inner = thread_x % 16;
  const int32_t thread_x_div_16 = thread_x / 16;
  for (int32_t k_outer = 0; k_outer < 4; k_outer++) {
    // Wait for this trip's tiles, and until every warp has done with the last trip's
    wait_for_copies(2);
    __syncthreads();
    if (k_outer == 0) {
      // Copy a tile of a into shared memory. Its 16-byte chunks are swizzled against bank conflicts
      #pragma unroll
      for (int32_t step = 0; step < 4; step++) {
        const int32_t i_inner = 4 * step + thread_x_div_8;
        const int32_t written_chunk = thread_x_mod_8 ^ (4 * (step % 2) + thread_x_div_8);
        const int32_t i = 16 * i_block + i_inner;
        copy_async_f16x8(&a_shared[3][i_inner][8 * written_chunk], &a[256 * i + a_k]);
      }

      // Copy a tile of b into shared memory. Its 16-byte chunks are swizzled against bank conflicts
      #pragma unroll
      for (int32_t step = 0; step < 8; step++) {
        const int32_t k_inner = 8 * step + thread_x_div_4;
        const int32_t k = k_inner + 192;
        copy_async_f16x8(&b_shared[3][k_inner][8 * b_written_chunk], &b[64 * k + b_j]);
      }
    }
    commit_copies();

    // Accumulate the sum of float32(a) * float32(b)
    #pragma unroll
    for (int32_t k_middle = 0; k_middle < 4; k_middle++) {
      // The warp multiplies fragments of 16 x 16 and 16 x 8, of which a lane holds 8 and 4 elements
      const int32_t a_chunk = (2 * k_middle + thread_x_div_16) ^ thread_x_mod_8;
      f16 a_fragment[8];
      load_matrices_f16x8(a_fragment, &a_shared[k_outer][a_i_inner][8 * a_chunk]);
      const int32_t k_inner = 16 * k_middle + a_i_inner;
      f16 b_fragment[4][4];
      #pragma unroll
      for (int32_t j_pair = 0; j_pair < 2; j_pair++) {
        const int32_t b_chunk = (2 * j_pair + thread_x_div_16) ^ (thread_x / 2 % 4);
        load_matrices_transposed_f16x8(b_fragment[2 * j_pair], &b_shared[k_outer][k_inner][8 * b_chunk]);
      }
      #pragma unroll
      for (int32_t j_middle = 0; j_middle < 4; j_middle++) {
        mma_m16n8k16_f16(sum[j_middle], a_fragment, b_fragment[j_middle]);
      }
    }
  }

  // Lanes trade sums, so that a warp stores 16 neighbouring results at once
  #pragma unroll
  for (int32_t j_middle = 0; j_middle < 2; j_middle++) {
    #pragma unroll
    for (int32_t element = 0; element < 4; element++) {
      trade_f32(&sum[2 * j_middle][element], &sum[2 * j_middle + 1][element], 4);
    }
  }

  // Store y
  #pragma unroll
  for (int32_t half = 0; half < 2; half++) {
    #pragma unroll
    for (int32_t j_middle = 0; j_middle < 2; j_middle++) {
      const int32_t j = 32 * j_block + 16 * j_middle + 2 * thread_x_mod_8;
      #pragma unroll
      for (int32_t part = 0; part < 2; part++) {
        f16 y_lanes[2];
        #pragma unroll
        for (int32_t lane = 0; lane < 2; lane++) {
          y_lanes[lane] = f16_from_f32(sum[2 * j_middle + part][2 * half + lane]);
        }
        const int32_t i = 16 * i_block + 8 * half + 2 * thread_x_div_8 + part;
        store_f16x2(&y[64 * i + j], y_lanes);
      }
    }
  }
}

EXPORT void tensor_core_matmul(const f16 *__restrict__ a, const f16 *__restrict__ b, f16 *__restrict__ y) {
  LAUNCH(y_kernel, dim3(2, 2, 1), dim3(32, 1, 1), a, b, y);
}

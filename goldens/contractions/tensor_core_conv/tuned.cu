#include "exactop.h"

// y = conv(x, weight, stride=(1, 1), padding=(1, 1, 1, 1), dilation=(1, 1), groups=1)
EXPORT __global__ __launch_bounds__(128)
void y_pixels_kernel(const bf16 *__restrict__ x, bf16 *y_pixels) {
  __shared__ __align__(16) bf16 x_shared[16][18];
  const int32_t ih = blockIdx.x;
  const int32_t thread_x = threadIdx.x;
  const int32_t thread_y = threadIdx.y;

  // Copy a tile of x into shared memory
  #pragma unroll
  for (int32_t step = 0; step < 2; step++) {
    const int32_t c = 8 * step + thread_y;
    x_shared[thread_x][c] = ih >= 1 && ih < 13 && thread_x >= 1 && thread_x < 13
        ? x[144 * c + 12 * ih + thread_x - 13] : bf16_from_f32(0.0f);
  }
  __syncthreads();

  // Store y_pixels from x
  #pragma unroll
  for (int32_t iw_middle = 0; iw_middle < 2; iw_middle++) {
    const int32_t iw = 8 * iw_middle + thread_y;
    if (iw < 14) {
      y_pixels[224 * ih + 16 * iw + thread_x] = x_shared[iw][thread_x];
    }
  }
}

// y = conv(x, weight, stride=(1, 1), padding=(1, 1, 1, 1), dilation=(1, 1), groups=1)
EXPORT __global__ __launch_bounds__(128)
void y_filters_kernel(const bf16 *__restrict__ weight, bf16 *y_filters) {
  __shared__ __align__(16) bf16 weight_shared[16][18];
  const int32_t f = blockIdx.x;
  const int32_t thread_x = threadIdx.x;
  const int32_t thread_y = threadIdx.y;

  // Copy a tile of weight into shared memory
  #pragma unroll
  for (int32_t step = 0; step < 2; step++) {
    const int32_t c = 8 * step + thread_y;
    weight_shared[thread_x][c] = thread_x < 9 ? weight[144 * f + 9 * c + thread_x] : bf16_from_f32(0.0f);
  }
  __syncthreads();

  // Store y_filters from weight
  #pragma unroll
  for (int32_t kh_kw_middle = 0; kh_kw_middle < 2; kh_kw_middle++) {
    const int32_t kh_kw = 8 * kh_kw_middle + thread_y;
    if (kh_kw < 9) {
      y_filters[144 * f + 16 * kh_kw + thread_x] = weight_shared[kh_kw][thread_x];
    }
  }
}

// y = conv(x, weight, stride=(1, 1), padding=(1, 1, 1, 1), dilation=(1, 1), groups=1)
EXPORT __global__ __launch_bounds__(32)
void y_kernel(const bf16 *__restrict__ y_pixels, const bf16 *__restrict__ y_filters, bf16 *y) {
  __shared__ __align__(16) bf16 y_pixels_shared[3][32][64];
  __shared__ __align__(16) bf16 y_filters_shared[3][16][64];
  const int32_t oh_ow_block = blockIdx.x;
  const int32_t thread_x = threadIdx.x;

  // A warp sums 4 tiles of 16 x 8 results. A lane holds a pair in each half of a tile
  float sum[4][4];
  #pragma unroll
  for (int32_t oh_ow_middle = 0; oh_ow_middle < 4; oh_ow_middle++) {
    #pragma unroll
    for (int32_t element = 0; element < 4; element++) {
      sum[oh_ow_middle][element] = 0.0f;
    }
  }

  // The tiles have 3 slots, which are filled in turn while the warps work on another
  const int32_t thread_x_div_8 = thread_x / 8;
  const int32_t thread_x_mod_8 = thread_x % 8;
  const int32_t thread_x_div_2_mod_4 = thread_x / 2 % 4;
  const int32_t c = 8 * (thread_x % 2);
  #pragma unroll
  for (int32_t stage = 0; stage < 2; stage++) {
    // Copy a tile of y_pixels into shared memory. Its 16-byte chunks are swizzled against bank conflicts
    const int32_t kh = (8 * stage + thread_x_mod_8) / 6;
    const int32_t kw = (4 * stage + thread_x_div_2_mod_4) % 3;
    #pragma unroll
    for (int32_t step = 0; step < 8; step++) {
      const int32_t oh_ow_inner = 4 * step + thread_x_div_8;
      const int32_t written_chunk = thread_x_mod_8 ^ (4 * (step % 2) + thread_x_div_8);
      const int32_t oh_ow = 32 * oh_ow_block + oh_ow_inner;
      const int32_t oh = (8 * oh_ow_block + step) / 3;
      copy_async_if_bf16x8(&y_pixels_shared[stage][oh_ow_inner][8 * written_chunk], oh_ow < 144, y_pixels,
          224 * kh + 32 * oh + 16 * kw + 16 * oh_ow + c);
    }

    // Copy a tile of y_filters into shared memory. Its 16-byte chunks are swizzled against bank conflicts
    #pragma unroll
    for (int32_t step = 0; step < 4; step++) {
      const int32_t f = 4 * step + thread_x_div_8;
      const int32_t written_chunk = thread_x_mod_8 ^ (4 * (step % 2) + thread_x_div_8);
      copy_async_if_bf16x8(&y_filters_shared[stage][f][8 * written_chunk], true, y_filters,
          144 * f + 48 * kh + 16 * kw + c);
    }
    commit_copies();
  }
  const int32_t kh_kw_c_inner = 8 * thread_x_mod_8;
  const int32_t kh = (thread_x_mod_8 + 4) / 6 + 2;
  const int32_t kw = (thread_x_div_2_mod_4 + 2) % 3;
  const int32_t y_filters_f = thread_x % 16;
  const int32_t thread_x_div_16 = thread_x / 16;
  for (int32_t kh_kw_c_outer = 0; kh_kw_c_outer < 3; kh_kw_c_outer++) {
    // Wait for this trip's tiles, and until every warp has done with the last trip's
    wait_for_copies(1);
    __syncthreads();
    if (kh_kw_c_outer == 0) {
      // Copy a tile of y_pixels into shared memory. Its 16-byte chunks are swizzled against bank conflicts
      #pragma unroll
      for (int32_t step = 0; step < 8; step++) {
        const int32_t oh_ow_inner = 4 * step + thread_x_div_8;
        const int32_t written_chunk = thread_x_mod_8 ^ (4 * (step % 2) + thread_x_div_8);
        const int32_t oh_ow = 32 * oh_ow_block + oh_ow_inner;
        const int32_t oh = (8 * oh_ow_block + step) / 3;
        copy_async_if_bf16x8(&y_pixels_shared[2][oh_ow_inner][8 * written_chunk], oh_ow < 144
            && kh_kw_c_inner < 16, y_pixels, 224 * kh + 32 * oh + 16 * kw + 16 * oh_ow + c);
      }

      // Copy a tile of y_filters into shared memory. Its 16-byte chunks are swizzled against bank conflicts
      #pragma unroll
      for (int32_t step = 0; step < 4; step++) {
        const int32_t f = 4 * step + thread_x_div_8;
        const int32_t written_chunk = thread_x_mod_8 ^ (4 * (step % 2) + thread_x_div_8);
        copy_async_if_bf16x8(&y_filters_shared[2][f][8 * written_chunk], kh_kw_c_inner < 16, y_filters,
            144 * f + 48 * kh + 16 * kw + c);
      }
    }
    commit_copies();

    // Accumulate the sum of float32(y_filters) * float32(y_pixels)
    #pragma unroll
    for (int32_t kh_kw_c_middle = 0; kh_kw_c_middle < 4; kh_kw_c_middle++) {
      // The warp multiplies fragments of 16 x 16 and 16 x 8, of which a lane holds 8 and 4 elements
      const int32_t y_filters_chunk = (2 * kh_kw_c_middle + thread_x_div_16) ^ thread_x_mod_8;
      bf16 y_filters_fragment[8];
      load_matrices_bf16x8(y_filters_fragment,
          &y_filters_shared[kh_kw_c_outer][y_filters_f][8 * y_filters_chunk]);
      const int32_t y_pixels_chunk = (2 * kh_kw_c_middle + thread_x_div_8 % 2) ^ thread_x_mod_8;
      bf16 y_pixels_fragment[4][4];
      #pragma unroll
      for (int32_t oh_pair = 0; oh_pair < 2; oh_pair++) {
        const int32_t oh_ow_inner = 16 * oh_pair + 8 * thread_x_div_16 + thread_x_mod_8;
        load_matrices_bf16x8(y_pixels_fragment[2 * oh_pair],
            &y_pixels_shared[kh_kw_c_outer][oh_ow_inner][8 * y_pixels_chunk]);
      }
      #pragma unroll
      for (int32_t oh_ow_middle = 0; oh_ow_middle < 4; oh_ow_middle++) {
        mma_m16n8k16_bf16(sum[oh_ow_middle], y_filters_fragment, y_pixels_fragment[oh_ow_middle]);
      }
    }
  }

  // Lanes trade sums, so that a warp stores 16 neighbouring results at once
  #pragma unroll
  for (int32_t oh_ow_middle = 0; oh_ow_middle < 2; oh_ow_middle++) {
    #pragma unroll
    for (int32_t element = 0; element < 4; element++) {
      trade_f32(&sum[2 * oh_ow_middle][element], &sum[2 * oh_ow_middle + 1][element], 4);
    }
  }

  // Store y
  #pragma unroll
  for (int32_t half = 0; half < 2; half++) {
    #pragma unroll
    for (int32_t oh_ow_middle = 0; oh_ow_middle < 2; oh_ow_middle++) {
      const int32_t oh_ow = 32 * oh_ow_block + 16 * oh_ow_middle + 2 * thread_x_mod_8;
      if (oh_ow < 144) {
        #pragma unroll
        for (int32_t part = 0; part < 2; part++) {
          bf16 y_lanes[2];
          #pragma unroll
          for (int32_t lane = 0; lane < 2; lane++) {
            y_lanes[lane] = bf16_from_f32(sum[2 * oh_ow_middle + part][2 * half + lane]);
          }
          const int32_t f = 8 * half + 2 * thread_x_div_8 + part;
          store_bf16x2(&y[144 * f + oh_ow], y_lanes);
        }
      }
    }
  }
}

EXPORT const int64_t tensor_core_conv_workspace_bytes = 10880;

EXPORT void tensor_core_conv(const bf16 *__restrict__ x, const bf16 *__restrict__ weight,
    bf16 *__restrict__ y, char *workspace) {
  bf16 *y_pixels = (bf16 *)workspace;
  LAUNCH(y_pixels_kernel, dim3(14, 1, 1), dim3(16, 8, 1), x, y_pixels);

  bf16 *y_filters = (bf16 *)(workspace + 6272);
  LAUNCH(y_filters_kernel, dim3(16, 1, 1), dim3(16, 8, 1), weight, y_filters);

  LAUNCH(y_kernel, dim3(5, 1, 1), dim3(32, 1, 1), y_pixels, y_filters, y);
}

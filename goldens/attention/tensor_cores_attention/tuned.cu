#include "exactop.h"

// turned = permute_dims(k, axes=(0, 2, 1))
// products = matmul(q, turned)
// scaled = multiply(products, scaled_constant)
// masked = where(seen, scaled, masked_constant)
// shares = softmax(masked, axis=2)
// o = matmul(shares, v)
EXPORT __global__ __launch_bounds__(128, 2)
void o_kernel(const f16 *__restrict__ q, const f16 *__restrict__ k, const f16 *__restrict__ v, f16 *o) {
  __shared__ __align__(16) f16 queries[64][32];
  __shared__ __align__(16) f16 keys[2][64][32];
  __shared__ __align__(16) f16 values[2][64][32];
  const int32_t query_tile = blockIdx.x;
  const int32_t head = blockIdx.y;
  const int32_t thread_x = threadIdx.x;

  // A team of 4 threads shares some queries, and holds their sums in registers
  float peak[1][2];
  float total[1][2];
  f16 weight_fragment[4][1][8];
  float weighted[1][4][4];
  #pragma unroll
  for (int32_t half = 0; half < 2; half++) {
    peak[0][half] = -3.4028235e+38f;
    total[0][half] = 0.0f;
    #pragma unroll
    for (int32_t column_group = 0; column_group < 4; column_group++) {
      #pragma unroll
      for (int32_t pair = 0; pair < 2; pair++) {
        weighted[0][column_group][2 * half + pair] = 0.0f;
      }
    }
  }

  // Copy a tile of queries into shared memory. Its 16-byte chunks are swizzled against bank conflicts
  const int32_t first_query = 64 - 64 * query_tile;
  const int32_t thread_x_div_4 = thread_x / 4;
  const int32_t thread_x_mod_4 = thread_x % 4;
  const int32_t tile_column = 8 * thread_x_mod_4;
  const int32_t thread_x_div_8 = thread_x / 8;
  const int32_t written_chunk = thread_x_mod_4 ^ (thread_x_div_8 % 4);
  #pragma unroll
  for (int32_t step = 0; step < 2; step++) {
    const int32_t tile_row = 32 * step + thread_x_div_4;
    f16 q_lanes[8];
    load_f16x8(q_lanes, &q[4096 * head + 32 * first_query + 32 * tile_row + tile_column]);
    store_f16x8(&queries[tile_row][8 * written_chunk], q_lanes);
  }

  // Each warp keeps its queries in registers
  f16 query_fragment[2][1][8];
  __syncthreads();
  const int32_t warp = thread_x / 32;
  const int32_t thread_x_mod_16 = thread_x % 16;
  const int32_t thread_x_div_16_mod_2 = thread_x / 16 % 2;
  const int32_t thread_x_div_2 = thread_x / 2;
  const int32_t thread_x_div_2_mod_4 = thread_x_div_2 % 4;
  #pragma unroll
  for (int32_t depth_step = 0; depth_step < 2; depth_step++) {
    const int32_t queries_chunk = (2 * depth_step + thread_x_div_16_mod_2) ^ thread_x_div_2_mod_4;
    load_matrices_f16x8(query_fragment[depth_step][0],
        &queries[16 * warp + thread_x_mod_16][8 * queries_chunk]);
  }

  // Only these tiles of keys are not wholly masked
  const int32_t stop = 2 - query_tile;

  // The tiles have 2 slots, which are filled in turn while the warps work on another

  // Copy a tile of keys into shared memory. Its 16-byte chunks are swizzled against bank conflicts
  #pragma unroll
  for (int32_t step = 0; step < 2; step++) {
    const int32_t tile_row = 32 * step + thread_x_div_4;
    copy_async_f16x8(&keys[0][tile_row][8 * written_chunk], &k[4096 * head + 32 * tile_row + tile_column]);
  }

  // Copy a tile of values into shared memory. Its 16-byte chunks are swizzled against bank conflicts
  #pragma unroll
  for (int32_t step = 0; step < 2; step++) {
    const int32_t tile_row = 32 * step + thread_x_div_4;
    copy_async_f16x8(&values[0][tile_row][8 * written_chunk], &v[4096 * head + 32 * tile_row + tile_column]);
  }
  commit_copies();
  const int32_t thread_x_div_4_mod_8 = thread_x_div_4 % 8;
  for (int32_t key_tile = 0; key_tile < stop; key_tile++) {
    // Wait for this trip's tiles, and until every warp has done with the last trip's
    wait_for_copies(0);
    __syncthreads();
    if (key_tile < stop - 1) {
      // Copy a tile of keys into shared memory. Its 16-byte chunks are swizzled against bank conflicts
      #pragma unroll
      for (int32_t step = 0; step < 2; step++) {
        const int32_t tile_row = 32 * step + thread_x_div_4;
        copy_async_f16x8(&keys[1][tile_row][8 * written_chunk],
            &k[4096 * head + 32 * tile_row + tile_column + 2048]);
      }

      // Copy a tile of values into shared memory. Its 16-byte chunks are swizzled against bank conflicts
      #pragma unroll
      for (int32_t step = 0; step < 2; step++) {
        const int32_t tile_row = 32 * step + thread_x_div_4;
        copy_async_f16x8(&values[1][tile_row][8 * written_chunk],
            &v[4096 * head + 32 * tile_row + tile_column + 2048]);
      }
    }
    commit_copies();

    // Multiply the queries by the keys
    float scores[1][8][4];
    #pragma unroll
    for (int32_t half = 0; half < 2; half++) {
      #pragma unroll
      for (int32_t key_group = 0; key_group < 8; key_group++) {
        #pragma unroll
        for (int32_t pair = 0; pair < 2; pair++) {
          scores[0][key_group][2 * half + pair] = 0.0f;
        }
      }
    }
    #pragma unroll
    for (int32_t depth_step = 0; depth_step < 2; depth_step++) {
      const int32_t keys_chunk = (2 * depth_step + thread_x_div_8 % 2) ^ thread_x_div_2_mod_4;
      #pragma unroll
      for (int32_t two_groups = 0; two_groups < 4; two_groups++) {
        f16 key_fragment[2][4];
        load_matrices_f16x8(key_fragment[0],
            &keys[key_tile][16 * two_groups + 8 * thread_x_div_16_mod_2 + thread_x % 8][8 * keys_chunk]);
        #pragma unroll
        for (int32_t group = 0; group < 2; group++) {
          mma_m16n8k16_f16(scores[0][2 * two_groups + group], query_fragment[depth_step][0],
              key_fragment[group]);
        }
      }
    }

    // Make scores of the products
    const int32_t first_key = 64 * key_tile;
    if (first_key < first_query - 62) {
      #pragma unroll
      for (int32_t half = 0; half < 2; half++) {
        #pragma unroll
        for (int32_t key_group = 0; key_group < 8; key_group++) {
          #pragma unroll
          for (int32_t pair = 0; pair < 2; pair++) {
            const int32_t at = 2 * half + pair;
            scores[0][key_group][at] = scores[0][key_group][at] * 0.17675781f;
          }
        }
      }
    } else {
      #pragma unroll
      for (int32_t half = 0; half < 2; half++) {
        const int32_t query = 16 * warp + 8 * half + first_query + thread_x_div_4_mod_8;
        #pragma unroll
        for (int32_t key_group = 0; key_group < 8; key_group++) {
          #pragma unroll
          for (int32_t pair = 0; pair < 2; pair++) {
            const int32_t key = 8 * key_group + 2 * thread_x_mod_4 + first_key + pair;
            const int32_t at = 2 * half + pair;
            scores[0][key_group][at] = key < query + 1 ? scores[0][key_group][at] * 0.17675781f : -INFINITY;
          }
        }
      }
    }

    // Weigh each key against its row's new peak, and rescale what was summed under the old
    #pragma unroll
    for (int32_t half = 0; half < 2; half++) {
      float new_peak = peak[0][half];
      #pragma unroll
      for (int32_t key_group = 0; key_group < 8; key_group++) {
        #pragma unroll
        for (int32_t pair = 0; pair < 2; pair++) {
          new_peak = larger_f32(scores[0][key_group][2 * half + pair], new_peak);
        }
      }
      #pragma unroll
      for (int32_t bit = 0; bit < 2; bit++) {
        const float other = exchange_f32(new_peak, bit);
        new_peak = larger_f32(other, new_peak);
      }
      const float rescale = exp_roughly_f32(peak[0][half] - new_peak);
      peak[0][half] = new_peak;
      total[0][half] = total[0][half] * rescale;
      #pragma unroll
      for (int32_t column_group = 0; column_group < 4; column_group++) {
        #pragma unroll
        for (int32_t pair = 0; pair < 2; pair++) {
          const int32_t at = 2 * half + pair;
          weighted[0][column_group][at] = weighted[0][column_group][at] * rescale;
        }
      }
      #pragma unroll
      for (int32_t key_group = 0; key_group < 8; key_group++) {
        #pragma unroll
        for (int32_t pair = 0; pair < 2; pair++) {
          const float weight = exp_roughly_f32(scores[0][key_group][2 * half + pair] - new_peak);
          total[0][half] += weight;
          weight_fragment[key_group / 2][0][4 * (key_group % 2) + 2 * half + pair] = f16_from_f32(weight);
        }
      }
    }

    // Add the values, by their weights
    #pragma unroll
    for (int32_t key_step = 0; key_step < 4; key_step++) {
      #pragma unroll
      for (int32_t two_groups = 0; two_groups < 2; two_groups++) {
        const int32_t values_chunk = (2 * two_groups + thread_x_div_16_mod_2) ^ thread_x_div_2_mod_4;
        f16 value_fragment[2][4];
        load_matrices_transposed_f16x8(value_fragment[0],
            &values[key_tile][16 * key_step + thread_x_mod_16][8 * values_chunk]);
        #pragma unroll
        for (int32_t group = 0; group < 2; group++) {
          mma_m16n8k16_f16(weighted[0][2 * two_groups + group], weight_fragment[key_step][0],
              value_fragment[group]);
        }
      }
    }
  }

  // Add up each team's totals, divide by them, and store o
  #pragma unroll
  for (int32_t half = 0; half < 2; half++) {
    #pragma unroll
    for (int32_t bit = 0; bit < 2; bit++) {
      const float other = exchange_f32(total[0][half], bit);
      total[0][half] = other + total[0][half];
    }

    // Neighbouring lanes trade pairs, so that each stores four columns at once
    #pragma unroll
    for (int32_t two_groups = 0; two_groups < 2; two_groups++) {
      #pragma unroll
      for (int32_t pair = 0; pair < 2; pair++) {
        const int32_t at = 2 * half + pair;
        trade_f32(&weighted[0][2 * two_groups][at], &weighted[0][2 * two_groups + 1][at], 1);
      }
    }
    const int32_t query = 16 * warp + 8 * half + first_query + thread_x_div_4_mod_8;
    #pragma unroll
    for (int32_t two_groups = 0; two_groups < 2; two_groups++) {
      f16 o_lanes[4];
      #pragma unroll
      for (int32_t lane = 0; lane < 4; lane++) {
        o_lanes[lane] = f16_from_f32(weighted[0][2 * two_groups + lane / 2][2 * half
            + lane % 2] / total[0][half]);
      }
      const int32_t column = 16 * two_groups + 8 * (thread_x % 2) + 4 * (thread_x_div_2 % 2);
      store_f16x4(&o[4096 * head + 32 * query + column], o_lanes);
    }
  }
}

EXPORT void tensor_cores_attention(const f16 *__restrict__ q, const f16 *__restrict__ k,
    const f16 *__restrict__ v, f16 *__restrict__ o) {
  LAUNCH(o_kernel, dim3(2, 2, 1), dim3(128, 1, 1), q, k, v, o);
}

#include "exactop.h"

// turned = permute_dims(k, axes=(0, 2, 1))
// products = matmul(q, turned)
// scaled = multiply(products, scaled_constant)
// masked = where(seen, scaled, masked_constant)
// shares = softmax(masked, axis=2)
// o = matmul(shares, v)
EXPORT __global__ __launch_bounds__(128, 2)
void o_kernel(const float *__restrict__ q, const float *__restrict__ v, const float *__restrict__ k,
    float *o) {
  __shared__ __align__(16) float queries[32][36];
  __shared__ __align__(16) float keys[32][36];
  __shared__ __align__(16) float values[32][36];
  __shared__ __align__(16) float weights[32][40];
  const int32_t query_tile = blockIdx.x;
  const int32_t head = blockIdx.y;
  const int32_t thread_x = threadIdx.x;

  // A team of 8 threads shares some queries, and holds their sums in registers
  float peak[2];
  float total[2];
  float weighted[2][1][4];
  #pragma unroll
  for (int32_t row = 0; row < 2; row++) {
    peak[row] = -3.4028235e+38f;
    total[row] = 0.0f;
    #pragma unroll
    for (int32_t lane = 0; lane < 4; lane++) {
      weighted[row][0][lane] = 0.0f;
    }
  }

  // Copy a tile of queries into shared memory
  const int32_t first_query = 96 - 32 * query_tile;
  const int32_t team = thread_x / 8;
  const int32_t member = thread_x % 8;
  const int32_t tile_column = 4 * member;
  #pragma unroll
  for (int32_t step = 0; step < 2; step++) {
    const int32_t tile_row = 16 * step + team;
    float q_lanes[4];
    load_f32x4(q_lanes, &q[4096 * head + 32 * first_query + 32 * tile_row + tile_column]);
    store_f32x4(&queries[tile_row][tile_column], q_lanes);
  }

  // Only these tiles of keys are not wholly masked
  const int32_t stop = 4 - query_tile;

  // Load the first trip's tiles into registers
  float values_next[2][4];
  float keys_next[2][4];
  #pragma unroll
  for (int32_t step = 0; step < 2; step++) {
    const int32_t tile_row = 16 * step + team;
    load_f32x4(values_next[step], &v[4096 * head + 32 * tile_row + tile_column]);
  }
  #pragma unroll
  for (int32_t step = 0; step < 2; step++) {
    const int32_t tile_row = 16 * step + team;
    load_f32x4(keys_next[step], &k[4096 * head + 32 * tile_row + tile_column]);
  }
  for (int32_t key_tile = 0; key_tile < stop; key_tile++) {
    __syncthreads();

    // Copy a tile of values into shared memory
    #pragma unroll
    for (int32_t step = 0; step < 2; step++) {
      const int32_t tile_row = 16 * step + team;
      store_f32x4(&values[tile_row][tile_column], values_next[step]);
    }

    // Copy a tile of keys into shared memory
    #pragma unroll
    for (int32_t step = 0; step < 2; step++) {
      const int32_t tile_row = 16 * step + team;
      store_f32x4(&keys[tile_row][tile_column], keys_next[step]);
    }

    // Start loading the next trip's tiles
    if (key_tile < stop - 1) {
      const int32_t next = key_tile + 1;
      #pragma unroll
      for (int32_t step = 0; step < 2; step++) {
        const int32_t tile_row = 16 * step + team;
        load_f32x4(values_next[step], &v[4096 * head + 1024 * next + 32 * tile_row + tile_column]);
      }
      #pragma unroll
      for (int32_t step = 0; step < 2; step++) {
        const int32_t tile_row = 16 * step + team;
        load_f32x4(keys_next[step], &k[4096 * head + 1024 * next + 32 * tile_row + tile_column]);
      }
    }
    __syncthreads();

    // Multiply the queries by the keys
    float scores[2][4];
    #pragma unroll
    for (int32_t row = 0; row < 2; row++) {
      #pragma unroll
      for (int32_t own_key = 0; own_key < 4; own_key++) {
        scores[row][own_key] = 0.0f;
      }
    }
    for (int32_t depth = 0; depth < 8; depth++) {
      float own_queries[2][4];
      #pragma unroll
      for (int32_t row = 0; row < 2; row++) {
        load_f32x4(own_queries[row], &queries[16 * row + team][4 * depth]);
      }
      float own_keys[4][4];
      #pragma unroll
      for (int32_t own_key = 0; own_key < 4; own_key++) {
        load_f32x4(own_keys[own_key], &keys[8 * own_key + member][4 * depth]);
      }
      #pragma unroll
      for (int32_t term = 0; term < 4; term++) {
        #pragma unroll
        for (int32_t row = 0; row < 2; row++) {
          #pragma unroll
          for (int32_t own_key = 0; own_key < 4; own_key++) {
            scores[row][own_key] = fma_f32(own_queries[row][term], own_keys[own_key][term],
                scores[row][own_key]);
          }
        }
      }
    }

    // Make scores of the products
    const int32_t first_key = 32 * key_tile;
    if (first_key < first_query - 30) {
      #pragma unroll
      for (int32_t row = 0; row < 2; row++) {
        #pragma unroll
        for (int32_t own_key = 0; own_key < 4; own_key++) {
          scores[row][own_key] = scores[row][own_key] * 0.17677669f;
        }
      }
    } else {
      #pragma unroll
      for (int32_t row = 0; row < 2; row++) {
        const int32_t query = 16 * row + first_query + team;
        #pragma unroll
        for (int32_t own_key = 0; own_key < 4; own_key++) {
          const int32_t key = 8 * own_key + first_key + member;
          scores[row][own_key] = key < query + 1 ? scores[row][own_key] * 0.17677669f : -INFINITY;
        }
      }
    }

    // Weigh each key against its row's new peak, and rescale what was summed under the old
    #pragma unroll
    for (int32_t row = 0; row < 2; row++) {
      float new_peak = peak[row];
      #pragma unroll
      for (int32_t own_key = 0; own_key < 4; own_key++) {
        new_peak = larger_f32(scores[row][own_key], new_peak);
      }
      #pragma unroll
      for (int32_t bit = 0; bit < 3; bit++) {
        const float other = exchange_f32(new_peak, bit);
        new_peak = larger_f32(other, new_peak);
      }
      const float rescale = exp_nonpositive_f32(peak[row] - new_peak);
      peak[row] = new_peak;
      total[row] = total[row] * rescale;
      #pragma unroll
      for (int32_t lane = 0; lane < 4; lane++) {
        weighted[row][0][lane] = weighted[row][0][lane] * rescale;
      }
      #pragma unroll
      for (int32_t own_key = 0; own_key < 4; own_key++) {
        const float weight = exp_nonpositive_f32(scores[row][own_key] - new_peak);
        total[row] += weight;
        weights[16 * row + team][8 * own_key + member] = weight;
      }
    }
    __syncthreads();

    // Add the values, by their weights
    for (int32_t key_step = 0; key_step < 8; key_step++) {
      float own_weights[2][4];
      #pragma unroll
      for (int32_t row = 0; row < 2; row++) {
        load_f32x4(own_weights[row], &weights[16 * row + team][4 * key_step]);
      }
      #pragma unroll
      for (int32_t term = 0; term < 4; term++) {
        float own_values[1][4];
        load_f32x4(own_values[0], &values[4 * key_step + term][tile_column]);
        #pragma unroll
        for (int32_t row = 0; row < 2; row++) {
          #pragma unroll
          for (int32_t lane = 0; lane < 4; lane++) {
            weighted[row][0][lane] = fma_f32(own_weights[row][term], own_values[0][lane],
                weighted[row][0][lane]);
          }
        }
      }
    }
  }

  // Add up each team's totals, divide by them, and store o
  #pragma unroll
  for (int32_t row = 0; row < 2; row++) {
    #pragma unroll
    for (int32_t bit = 0; bit < 3; bit++) {
      const float other = exchange_f32(total[row], bit);
      total[row] = other + total[row];
    }
    float o_lanes[4];
    #pragma unroll
    for (int32_t lane = 0; lane < 4; lane++) {
      o_lanes[lane] = weighted[row][0][lane] / total[row];
    }
    const int32_t query = 16 * row + first_query + team;
    store_f32x4(&o[4096 * head + 32 * query + tile_column], o_lanes);
  }
}

EXPORT void causal_attention(const float *__restrict__ q, const float *__restrict__ k,
    const float *__restrict__ v, float *__restrict__ o) {
  LAUNCH(o_kernel, dim3(4, 2, 1), dim3(128, 1, 1), q, v, k, o);
}

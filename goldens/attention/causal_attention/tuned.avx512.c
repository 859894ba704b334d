#include "exactop.h"

// turned = permute_dims(k, axes=(0, 2, 1))
// products = matmul(q, turned)
// scaled = multiply(products, scaled_constant)
// masked = where(seen, scaled, masked_constant)
// shares = softmax(masked, axis=2)
// o = matmul(shares, v)
void causal_attention(const float *restrict q, const float *restrict k, const float *restrict v,
    float *restrict o, int32_t threads) {
  #pragma omp parallel for collapse(2) schedule(static) num_threads(threads)
  for (int32_t b = 0; b < 2; b++) {
    for (int32_t query_tile = 0; query_tile < 2; query_tile++) {
      const int32_t first_query = 64 * query_tile;
      _Alignas(64) float queries[32][64];
      _Alignas(64) float peak[64];
      _Alignas(64) float total[64];
      _Alignas(64) float weighted[32][64];

      // Transpose the queries, a strip at a time, and start their sums
      for (int32_t depth_group = 0; depth_group < 2; depth_group++) {
        for (int32_t vector = 0; vector < 4; vector++) {
          // Load 16 rows of q, and transpose them
          f32x16 q_tile[16];
          load_transposed_f32x16(q_tile, q, 4096 * b + 512 * vector + 32 * first_query + 16 * depth_group, 32,
              16, 16);
          #pragma GCC unroll 16
          for (int32_t depth = 0; depth < 16; depth++) {
            store_f32x16(&queries[16 * depth_group + depth][16 * vector], q_tile[depth]);
          }
        }
      }
      #pragma GCC unroll 4
      for (int32_t vector = 0; vector < 4; vector++) {
        store_f32x16(&peak[16 * vector], splat_f32x16(-3.4028235e+38f));
        store_f32x16(&total[16 * vector], splat_f32x16(0.0f));
      }
      for (int32_t column = 0; column < 32; column++) {
        #pragma GCC unroll 4
        for (int32_t vector = 0; vector < 4; vector++) {
          store_f32x16(&weighted[column][16 * vector], splat_f32x16(0.0f));
        }
      }

      // Only these tiles of keys are not wholly masked
      const int32_t stop = 2 * query_tile + 2;
      for (int32_t key_tile = 0; key_tile < stop; key_tile++) {
        const int32_t first_key = 32 * key_tile;
        if (first_key < first_query + 64) {
          // Multiply the keys by the queries, and raise each query's peak to its scores
          _Alignas(64) float scores[32][64];
          f32x16 new_peak[4];
          #pragma GCC unroll 4
          for (int32_t vector = 0; vector < 4; vector++) {
            new_peak[vector] = load_f32x16(&peak[16 * vector]);
          }
          for (int32_t key_group = 0; key_group < 5; key_group++) {
            f32x16 key_sums[6][4];
            #pragma GCC unroll 6
            for (int32_t key = 0; key < 6; key++) {
              #pragma GCC unroll 4
              for (int32_t vector = 0; vector < 4; vector++) {
                key_sums[key][vector] = splat_f32x16(0.0f);
              }
            }
            for (int32_t depth = 0; depth < 32; depth++) {
              #pragma GCC unroll 6
              for (int32_t key = 0; key < 6; key++) {
                #pragma GCC unroll 4
                for (int32_t vector = 0; vector < 4; vector++) {
                  key_sums[key][vector] =
                      axpy_f32x16(k[4096 * b + 192 * key_group + 32 * first_key + 32 * key + depth],
                      load_f32x16(&queries[depth][16 * vector]), key_sums[key][vector]);
                }
              }
            }
            #pragma GCC unroll 6
            for (int32_t key = 0; key < 6; key++) {
              #pragma GCC unroll 4
              for (int32_t vector = 0; vector < 4; vector++) {
                store_f32x16(&scores[6 * key_group + key][16 * vector], key_sums[key][vector]);
              }
            }
          }
          f32x16 last_key_sums[2][4];
          #pragma GCC unroll 2
          for (int32_t key = 0; key < 2; key++) {
            #pragma GCC unroll 4
            for (int32_t vector = 0; vector < 4; vector++) {
              last_key_sums[key][vector] = splat_f32x16(0.0f);
            }
          }
          for (int32_t depth = 0; depth < 32; depth++) {
            #pragma GCC unroll 2
            for (int32_t key = 0; key < 2; key++) {
              #pragma GCC unroll 4
              for (int32_t vector = 0; vector < 4; vector++) {
                last_key_sums[key][vector] =
                    axpy_f32x16(k[4096 * b + 32 * first_key + 32 * key + depth + 960],
                    load_f32x16(&queries[depth][16 * vector]), last_key_sums[key][vector]);
              }
            }
          }
          #pragma GCC unroll 2
          for (int32_t key = 0; key < 2; key++) {
            #pragma GCC unroll 4
            for (int32_t vector = 0; vector < 4; vector++) {
              store_f32x16(&scores[key + 30][16 * vector], last_key_sums[key][vector]);
            }
          }

          // Make scores of the products
          if (first_key < first_query - 30) {
            for (int32_t key = 0; key < 32; key++) {
              #pragma GCC unroll 4
              for (int32_t vector = 0; vector < 4; vector++) {
                const f32x16 score = load_f32x16(&scores[key][16 * vector]) * 0.17677669f;
                store_f32x16(&scores[key][16 * vector], score);
                new_peak[vector] = larger_f32x16(score, new_peak[vector]);
              }
            }
          } else {
            for (int32_t key = 0; key < 32; key++) {
              #pragma GCC unroll 4
              for (int32_t vector = 0; vector < 4; vector++) {
                const i32x16 inside = lanes_between_i32x16(first_key - 16 * vector - first_query + key, 16);
                const f32x16 score = select_f32x16(inside,
                    load_f32x16(&scores[key][16 * vector]) * 0.17677669f, splat_f32x16(-INFINITY));
                store_f32x16(&scores[key][16 * vector], score);
                new_peak[vector] = larger_f32x16(score, new_peak[vector]);
              }
            }
          }

          // Weigh each key against the new peak, and rescale what was summed under the old one
          f32x16 rescale[4];
          f32x16 tile_total[4];
          #pragma GCC unroll 4
          for (int32_t vector = 0; vector < 4; vector++) {
            rescale[vector] = exp_nonpositive_f32x16(load_f32x16(&peak[16 * vector]) - new_peak[vector]);
            tile_total[vector] = splat_f32x16(0.0f);
          }
          for (int32_t key = 0; key < 32; key++) {
            #pragma GCC unroll 4
            for (int32_t vector = 0; vector < 4; vector++) {
              const f32x16 weight = exp_nonpositive_f32x16(load_f32x16(&scores[key][16 * vector])
                  - new_peak[vector]);
              store_f32x16(&scores[key][16 * vector], weight);
              tile_total[vector] += weight;
            }
          }
          #pragma GCC unroll 4
          for (int32_t vector = 0; vector < 4; vector++) {
            store_f32x16(&peak[16 * vector], new_peak[vector]);
            const int32_t at = 16 * vector;
            store_f32x16(&total[at], load_f32x16(&total[at]) * rescale[vector] + tile_total[vector]);
          }

          // Add the values, by their weights
          for (int32_t column_group = 0; column_group < 5; column_group++) {
            f32x16 column_sums[6][4];
            #pragma GCC unroll 6
            for (int32_t column = 0; column < 6; column++) {
              #pragma GCC unroll 4
              for (int32_t vector = 0; vector < 4; vector++) {
                column_sums[column][vector] =
                    load_f32x16(&weighted[6 * column_group + column][16 * vector]) * rescale[vector];
              }
            }
            for (int32_t key = 0; key < 32; key++) {
              #pragma GCC unroll 6
              for (int32_t column = 0; column < 6; column++) {
                #pragma GCC unroll 4
                for (int32_t vector = 0; vector < 4; vector++) {
                  column_sums[column][vector] =
                      axpy_f32x16(v[4096 * b + 32 * first_key + 32 * key + 6 * column_group + column],
                      load_f32x16(&scores[key][16 * vector]), column_sums[column][vector]);
                }
              }
            }
            #pragma GCC unroll 6
            for (int32_t column = 0; column < 6; column++) {
              #pragma GCC unroll 4
              for (int32_t vector = 0; vector < 4; vector++) {
                store_f32x16(&weighted[6 * column_group + column][16 * vector], column_sums[column][vector]);
              }
            }
          }
          f32x16 last_column_sums[2][4];
          #pragma GCC unroll 2
          for (int32_t column = 0; column < 2; column++) {
            #pragma GCC unroll 4
            for (int32_t vector = 0; vector < 4; vector++) {
              last_column_sums[column][vector] =
                  load_f32x16(&weighted[column + 30][16 * vector]) * rescale[vector];
            }
          }
          for (int32_t key = 0; key < 32; key++) {
            #pragma GCC unroll 2
            for (int32_t column = 0; column < 2; column++) {
              #pragma GCC unroll 4
              for (int32_t vector = 0; vector < 4; vector++) {
                last_column_sums[column][vector] =
                    axpy_f32x16(v[4096 * b + 32 * first_key + 32 * key + column + 30],
                    load_f32x16(&scores[key][16 * vector]), last_column_sums[column][vector]);
              }
            }
          }
          #pragma GCC unroll 2
          for (int32_t column = 0; column < 2; column++) {
            #pragma GCC unroll 4
            for (int32_t vector = 0; vector < 4; vector++) {
              store_f32x16(&weighted[column + 30][16 * vector], last_column_sums[column][vector]);
            }
          }
        }
      }

      // Divide by the totals, and store o
      for (int32_t column_group = 0; column_group < 2; column_group++) {
        for (int32_t vector = 0; vector < 4; vector++) {
          const int32_t at = 16 * vector;
          f32x16 o_tile[16];
          #pragma GCC unroll 16
          for (int32_t column = 0; column < 16; column++) {
            o_tile[column] = load_f32x16(&weighted[16 * column_group + column][at]) / load_f32x16(&total[at]);
          }

          // Transpose the tile, so that each lane is a row of o
          store_transposed_f32x16(o, 4096 * b + 512 * vector + 32 * first_query + 16 * column_group, 32, 16,
              16, o_tile);
        }
      }
    }
  }
}

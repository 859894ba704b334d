#include "exactop.h"

// values, indices = top_k(x, k=5, axis=0, largest=False)
static void values_firsts_kernel(const double *restrict x, uint64_t *restrict values_firsts) {
  for (int32_t i = 0; i < 128; i++) {
    u64x8 minimum[2];
    #pragma GCC unroll 2
    for (int32_t k_inner = 0; k_inner < 2; k_inner++) {
      minimum[k_inner] = splat_u64x8(UINT64_MAX);
    }
    for (int32_t k_outer = 0; k_outer < 4; k_outer++) {
      #pragma GCC unroll 2
      for (int32_t k_inner = 0; k_inner < 2; k_inner++) {
        const int32_t k = 16 * k_outer + 8 * k_inner;
        minimum[k_inner] = minimum_u64x8(minimum[k_inner], sort_key_f64x8(load_f64x8(&x[64 * i + k])));
      }
    }
    u64x8 minimum_merged = splat_u64x8(UINT64_MAX);
    #pragma GCC unroll 2
    for (int32_t k_inner = 0; k_inner < 2; k_inner++) {
      minimum_merged = minimum_u64x8(minimum_merged, minimum[k_inner]);
    }
    values_firsts[i] = fold_minimum_u64x8(minimum_merged);
  }
}

// values, indices = top_k(x, k=5, axis=0, largest=False)
static void indices_kernel(const uint64_t *restrict values_firsts, const double *restrict x,
    int64_t *restrict indices) {
  _Alignas(64) uint64_t keys[2][640];
  _Alignas(64) int32_t origins[2][640];
  uint64_t bound = 0ull;
  for (int32_t step = 0; step < 5; step++) {
    i64x8 below = splat_i64x8(0);
    u64x8 above = splat_u64x8(UINT64_MAX);
    for (int32_t c = 0; c < 16; c++) {
      below = select_i64x8(load_u64x8(&values_firsts[8 * c]) <= splat_u64x8(bound),
          add_i64x8(below, splat_i64x8(1)), below);
      const u64x8 values_firsts_value = load_u64x8(&values_firsts[8 * c]);
      above = select_u64x8(values_firsts_value <= splat_u64x8(bound), above,
          minimum_u64x8(values_firsts_value, above));
    }
    bound = fold_add_i64x8(below) < 5 ? fold_minimum_u64x8(above) : bound;
  }
  int32_t count = 0;
  for (int32_t c = 0; c < 128; c++) {
    const uint64_t values_firsts_value = values_firsts[c];
    if (values_firsts_value < bound || (values_firsts_value == bound && count < 5)) {
      for (int32_t i = 64 * c; i < 64 * c + 64; i++) {
        const uint64_t key = sort_key_f64(x[i]);
        keys[0][count] = key;
        origins[0][count] = i;
        count = key <= bound ? count + 1 : count;
      }
    }
  }
  const int32_t found = count;
  if (found < 97) {
    for (int32_t block = 0; block < (found + 7) / 8; block++) {
      i64x8 ranks = splat_i64x8(0);
      for (int32_t other = 0; other < found; other++) {
        const i64x8 inside = lanes_between_i64x8(other - 8 * block + 1, 8);
        const uint64_t keys_value = keys[0][other];
        const u64x8 keys_value_2 = load_part_u64x8(keys[0], 8 * block, 0, found - 8 * block,
            splat_u64x8(0ull));
        ranks = select_i64x8(select_i64x8(inside, splat_u64x8(keys_value) <= keys_value_2,
            splat_u64x8(keys_value) < keys_value_2), add_i64x8(ranks, splat_i64x8(1)), ranks);
      }
      for (int32_t lane = 0; lane < minimum_i32(found - 8 * block, 8); lane++) {
        if ((int32_t)ranks[lane] < 5) {
          indices[(int32_t)ranks[lane]] = (int64_t)origins[0][8 * block + lane];
        }
      }
    }
  }
  if (found >= 97) {
    _Alignas(64) int32_t starts[8][256];
    for (int32_t step = 0; step < 8; step++) {
      for (int32_t digit = 0; digit < 32; digit++) {
        store_i32x8(&starts[step][8 * digit], splat_i32x8(0));
      }
    }
    for (int32_t i = 0; i < found; i++) {
      #pragma GCC unroll 8
      for (int32_t step = 0; step < 8; step++) {
        const int32_t digit = (int32_t)(shift_right_u64(keys[0][i], (uint64_t)(8 * step)) & 255ull);
        starts[step][digit] = starts[step][digit] + 1;
      }
    }
    #pragma GCC unroll 8
    for (int32_t step = 0; step < 8; step++) {
      int32_t total = 0;
      for (int32_t digit = 0; digit < 256; digit++) {
        const int32_t size = starts[step][digit];
        starts[step][digit] = total;
        total = total + size;
      }
      const int32_t step_mod_2 = step % 2;
      for (int32_t i = 0; i < found; i++) {
        const int32_t digit = (int32_t)(shift_right_u64(keys[step_mod_2][i], (uint64_t)(8 * step)) & 255ull);
        const int32_t place = starts[step][digit];
        starts[step][digit] = place + 1;
        keys[1 - step_mod_2][place] = keys[step_mod_2][i];
        origins[1 - step_mod_2][place] = origins[step_mod_2][i];
      }
    }
    const i32x8 origins_value = load_part_i32x8(origins[0], 0, 0, 5, splat_i32x8(0));
    store_part_i64x8(indices, 0, 0, 5, i64x8_from_i32x8(origins_value));
  }
}

// values, indices = top_k(x, k=5, axis=0, largest=False)
static void values_kernel(const int64_t *restrict indices, const double *restrict x,
    double *restrict values) {
  for (int32_t i = 0; i < 5; i++) {
    values[i] = x[(int32_t)indices[i]];
  }
}

const int64_t least_five_workspace_bytes = 1024;

void least_five(const double *restrict x, double *restrict values, int64_t *restrict indices,
    char *workspace) {
  uint64_t *values_firsts = (uint64_t *)workspace;
  values_firsts_kernel(x, values_firsts);

  indices_kernel(values_firsts, x, indices);

  values_kernel(indices, x, values);
}

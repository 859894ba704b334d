#include "exactop.h"

// values, indices = top_k(x, k=5, axis=0, largest=False)
static void indices_kernel(const double *restrict x, int64_t *restrict indices) {
  for (int32_t first = 0; first < 5; first++) {
    int32_t hole = 4 - first;
    int32_t child = 2 * hole + 1;
    while (child < 5) {
      const int32_t sibling = minimum_i32(child + 1, 4);
      const int32_t position = (int32_t)indices[sibling];
      const uint64_t sort_key = sort_key_f64(x[position]);
      const int32_t position_2 = (int32_t)indices[child];
      const uint64_t sort_key_2 = sort_key_f64(x[position_2]);
      if (sort_key > sort_key_2 || (sort_key == sort_key_2 && position_2 < position)) {
        child = sibling;
      }
      const int32_t position_3 = (int32_t)indices[child];
      const uint64_t sort_key_3 = sort_key_f64(x[position_3]);
      const uint64_t sort_key_4 = sort_key_f64(x[4 - first]);
      if (sort_key_3 > sort_key_4 || (sort_key_3 == sort_key_4 && first + position_3 >= 5)) {
        indices[hole] = indices[child];
        hole = child;
        child = 2 * child + 1;
      } else {
        child = 5;
      }
    }
    indices[hole] = (int64_t)(4 - first);
  }
  for (int32_t next = 5; next < 8192; next++) {
    const int32_t position = (int32_t)indices[0];
    const uint64_t sort_key = sort_key_f64(x[position]);
    const uint64_t sort_key_2 = sort_key_f64(x[next]);
    if (sort_key > sort_key_2 || (sort_key == sort_key_2 && next < position)) {
      int32_t hole = 0;
      int32_t child = 2 * hole + 1;
      while (child < 5) {
        const int32_t sibling = minimum_i32(child + 1, 4);
        const int32_t position_2 = (int32_t)indices[sibling];
        const uint64_t sort_key_3 = sort_key_f64(x[position_2]);
        const int32_t position_3 = (int32_t)indices[child];
        const uint64_t sort_key_4 = sort_key_f64(x[position_3]);
        if (sort_key_3 > sort_key_4 || (sort_key_3 == sort_key_4 && position_3 < position_2)) {
          child = sibling;
        }
        const int32_t position_4 = (int32_t)indices[child];
        const uint64_t sort_key_5 = sort_key_f64(x[position_4]);
        const uint64_t sort_key_6 = sort_key_f64(x[next]);
        if (sort_key_5 > sort_key_6 || (sort_key_5 == sort_key_6 && next < position_4)) {
          indices[hole] = indices[child];
          hole = child;
          child = 2 * child + 1;
        } else {
          child = 5;
        }
      }
      indices[hole] = (int64_t)next;
    }
  }
  for (int32_t taken = 0; taken < 4; taken++) {
    const int32_t item = (int32_t)indices[4 - taken];
    indices[4 - taken] = indices[0];
    int32_t hole = 0;
    int32_t child = 2 * hole + 1;
    while (child + taken < 4) {
      const int32_t sibling = minimum_i32(child + 1, 3 - taken);
      const int32_t position = (int32_t)indices[sibling];
      const uint64_t sort_key = sort_key_f64(x[position]);
      const int32_t position_2 = (int32_t)indices[child];
      const uint64_t sort_key_2 = sort_key_f64(x[position_2]);
      if (sort_key > sort_key_2 || (sort_key == sort_key_2 && position_2 < position)) {
        child = sibling;
      }
      const int32_t position_3 = (int32_t)indices[child];
      const uint64_t sort_key_3 = sort_key_f64(x[position_3]);
      const uint64_t sort_key_4 = sort_key_f64(x[item]);
      if (sort_key_3 > sort_key_4 || (sort_key_3 == sort_key_4 && item < position_3)) {
        indices[hole] = indices[child];
        hole = child;
        child = 2 * child + 1;
      } else {
        child = 4 - taken;
      }
    }
    indices[hole] = (int64_t)item;
  }
}

// values, indices = top_k(x, k=5, axis=0, largest=False)
static void values_kernel(const int64_t *restrict indices, const double *restrict x,
    double *restrict values) {
  for (int32_t i = 0; i < 5; i++) {
    values[i] = x[(int32_t)indices[i]];
  }
}

void least_five(const double *restrict x, double *restrict values, int64_t *restrict indices) {
  indices_kernel(x, indices);

  values_kernel(indices, x, values);
}

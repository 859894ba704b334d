#include "exactop.h"

// y = take(table, ids, axis=0)
static void y_check_kernel(const int64_t *restrict ids, int64_t *restrict fault) {
  for (int32_t i = 0; i < 12; i++) {
    const int64_t found = ids[i];
    if ((found < -50 || found > 49) && fault[0] == 0) {
      fault[0] = 1;
      fault[1] = found;
    }
  }
}

// y = take(table, ids, axis=0)
static void y_kernel(const int64_t *restrict ids, const float *restrict table, float *restrict y) {
  for (int32_t i0 = 0; i0 < 2; i0++) {
    for (int32_t i1 = 0; i1 < 6; i1++) {
      for (int32_t i2 = 0; i2 < 32; i2++) {
        y[192 * i0 + 32 * i1 + i2] = table[32 * (int32_t)wrap_index_i64(ids[6 * i0 + i1], 50) + i2];
      }
    }
  }
}

void embedding(const float *restrict table, const int64_t *restrict ids, float *restrict y, int64_t *fault) {
  y_check_kernel(ids, fault);

  y_kernel(ids, table, y);
}

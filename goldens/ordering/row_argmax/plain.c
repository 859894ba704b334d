#include "exactop.h"

// index = argmax(x, axis=1, keepdims=False, dtype='int64')
void row_argmax(const float *restrict x, int64_t *restrict index) {
  for (int32_t i = 0; i < 4; i++) {
    float best = -INFINITY;
    int32_t best_at = 0;
    for (int32_t k = 0; k < 28; k++) {
      if (ranks_above_f32(x[28 * i + k], best)) {
        best = x[28 * i + k];
        best_at = k;
      }
    }
    index[i] = (int64_t)best_at;
  }
}

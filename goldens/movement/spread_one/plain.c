#include "exactop.h"

// y = broadcast_to(x, shape=(16,))
void spread_one(const float *restrict x, float *restrict y) {
  for (int32_t i = 0; i < 16; i++) {
    y[i] = x[0];
  }
}

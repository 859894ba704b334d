#include "exactop.h"

// y = broadcast_to(x, shape=(16,))
void spread_one(const float *restrict x, float *restrict y) {
  store_f32x16(y, splat_f32x16(x[0]));
}

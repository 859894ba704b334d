#include "exactop.h"

// channel = argmax(image, axis=1, keepdims=True, dtype='int32')
void channel_argmax(const float *restrict image, int32_t *restrict channel) {
  for (int32_t i0 = 0; i0 < 4; i0++) {
    for (int32_t i1 = 0; i1 < 28; i1++) {
      for (int32_t i2 = 0; i2 < 28; i2++) {
        float best = -INFINITY;
        int32_t best_at = 0;
        for (int32_t k = 0; k < 3; k++) {
          if (ranks_above_f32(image[2352 * i0 + 784 * k + 28 * i1 + i2], best)) {
            best = image[2352 * i0 + 784 * k + 28 * i1 + i2];
            best_at = k;
          }
        }
        channel[784 * i0 + 28 * i1 + i2] = best_at;
      }
    }
  }
}

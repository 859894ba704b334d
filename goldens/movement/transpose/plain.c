#include "exactop.h"

// y = permute_dims(x, axes=(1, 0))
void transpose(const float *restrict x, float *restrict y) {
  for (int32_t i = 0; i < 32; i++) {
    for (int32_t j = 0; j < 48; j++) {
      y[48 * i + j] = x[32 * j + i];
    }
  }
}

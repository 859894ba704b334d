#include "exactop.h"

// y = sum(x, axis=(1,), keepdims=False)
void row_sum(const float *restrict x, float *restrict y) {
  for (int32_t i = 0; i < 8; i++) {
    float sum = 0.0f;
    for (int32_t k = 0; k < 200; k++) {
      sum += x[200 * i + k];
    }
    y[i] = sum;
  }
}

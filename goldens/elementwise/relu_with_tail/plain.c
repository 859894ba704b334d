#include "exactop.h"

// y = relu(x)
void relu_with_tail(const float *restrict x, float *restrict y) {
  for (int32_t i = 0; i < 3; i++) {
    for (int32_t j = 0; j < 1000; j++) {
      y[1000 * i + j] = relu_f32(x[1000 * i + j]);
    }
  }
}

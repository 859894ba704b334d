#include "exactop.h"

// y = matmul(a, b)
void matmul(const float *restrict a, const float *restrict b, float *restrict y) {
  for (int32_t i = 0; i < 100; i++) {
    for (int32_t j = 0; j < 100; j++) {
      float sum = 0.0f;
      for (int32_t k = 0; k < 32; k++) {
        sum += a[32 * i + k] * b[100 * k + j];
      }
      y[100 * i + j] = sum;
    }
  }
}

#include "exactop.h"

// y = matmul(a, v)
void matrix_vector(const float *restrict a, const float *restrict v, float *restrict y) {
  for (int32_t i = 0; i < 24; i++) {
    float sum = 0.0f;
    for (int32_t k = 0; k < 96; k++) {
      sum += a[96 * i + k] * v[k];
    }
    y[i] = sum;
  }
}

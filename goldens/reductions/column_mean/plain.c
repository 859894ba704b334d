#include "exactop.h"

// y = mean(x, axis=(0,), keepdims=False)
void column_mean(const double *restrict x, double *restrict y) {
  for (int32_t i = 0; i < 48; i++) {
    double sum = 0.0;
    for (int32_t k = 0; k < 20; k++) {
      sum += x[48 * k + i];
    }
    y[i] = sum / 20.0;
  }
}

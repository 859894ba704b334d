#include <stdint.h>

void row_max(const uint32_t x[4][10], uint32_t y[4]) {
  for (int i = 0; i < 4; i++) {
    uint32_t total = x[i][0];
    for (int k = 0; k < 10; k++) total = x[i][k] > total ? x[i][k] : total;
    y[i] = total;
  }
}

#include <stdint.h>

__global__ void row_sum(uint32_t *y, const uint32_t *x, int rows, int columns) {
  const int i = 32 * blockIdx.x + threadIdx.x;
  if (i >= rows) return;
  const uint32_t *row = x + i * columns;
  uint32_t total = 0;
  for (int k = 0; k < columns; k++) total = total + row[k];
  y[i] = total;
}

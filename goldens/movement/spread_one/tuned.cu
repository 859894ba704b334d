#include "exactop.h"

// y = broadcast_to(x, shape=(16,))
EXPORT __global__ __launch_bounds__(16)
void y_kernel(const float *__restrict__ x, float *__restrict__ y) {
  const int32_t thread_x = threadIdx.x;
  y[thread_x] = x[0];
}

EXPORT void spread_one(const float *__restrict__ x, float *__restrict__ y) {
  LAUNCH(y_kernel, dim3(1, 1, 1), dim3(16, 1, 1), x, y);
}

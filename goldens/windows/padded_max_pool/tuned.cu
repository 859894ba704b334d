#include "exactop.h"

// y = max_pool(x, kernel=(3, 3), stride=(2, 2), padding=(1, 1, 1, 1), dilation=(1, 1), ceil_mode=False)
EXPORT __global__ __launch_bounds__(128)
void y_kernel(const float *__restrict__ x, float *__restrict__ y) {
  const int32_t c_oh_ow_outer = blockIdx.x;
  const int32_t thread_x = threadIdx.x;
  float maximum = -INFINITY;
  #pragma unroll
  for (int32_t kh = 0; kh < 3; kh++) {
    #pragma unroll
    for (int32_t kw = 0; kw < 3; kw++) {
      const int32_t quotient = thread_x / 16;
      const int32_t rest = thread_x % 16;
      maximum = maximum_f32(maximum, 2 * quotient + kh >= 1 && 2 * rest + kw >= 1
          ? x[512 * c_oh_ow_outer + 64 * quotient + 32 * kh + 2 * rest + kw - 33] : -INFINITY);
    }
  }
  y[128 * c_oh_ow_outer + thread_x] = maximum;
}

EXPORT void padded_max_pool(const float *__restrict__ x, float *__restrict__ y) {
  LAUNCH(y_kernel, dim3(4, 1, 1), dim3(128, 1, 1), x, y);
}

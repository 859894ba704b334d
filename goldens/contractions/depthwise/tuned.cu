#include "exactop.h"

// y = conv(x, weight, stride=(1, 1), padding=(1, 1, 1, 1), dilation=(1, 1), groups=4)
EXPORT __global__ __launch_bounds__(128)
void y_kernel(const float *__restrict__ x, const float *__restrict__ weight, float *__restrict__ y) {
  const int32_t g_oh_ow_outer = blockIdx.x;
  const int32_t thread_x = threadIdx.x;
  float sum = 0.0f;
  #pragma unroll
  for (int32_t kh = 0; kh < 3; kh++) {
    #pragma unroll
    for (int32_t kw = 0; kw < 3; kw++) {
      const int32_t rest = g_oh_ow_outer % 4;
      const int32_t quotient = thread_x / 32;
      const int32_t rest_2 = thread_x % 32;
      sum = fma_f32(4 * rest + kh + quotient >= 1 && 4 * rest + kh + quotient < 17 && kw + rest_2 >= 1
          && kw + rest_2 < 33 ? x[128 * g_oh_ow_outer + 32 * kh + kw + thread_x - 33] : 0.0f,
          weight[9 * (g_oh_ow_outer / 4) + 3 * kh + kw], sum);
    }
  }
  y[128 * g_oh_ow_outer + thread_x] = sum;
}

EXPORT void depthwise(const float *__restrict__ x, const float *__restrict__ weight, float *__restrict__ y) {
  LAUNCH(y_kernel, dim3(16, 1, 1), dim3(128, 1, 1), x, weight, y);
}

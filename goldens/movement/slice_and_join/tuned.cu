#include "exactop.h"

// y_slice = slice(a, starts=(0, 1), stops=(4, 32), steps=(1, 2))
// y = concat(y_slice, b, axis=1)
EXPORT __global__ __launch_bounds__(32)
void y_kernel(const float *__restrict__ a, const float *__restrict__ b, float *__restrict__ y) {
  const int32_t thread_x = threadIdx.x;
  float b_lanes[4];
  const int32_t rest = thread_x % 8;
  load_if_f32x4(b_lanes, 4 * rest >= 16, b, 16 * (thread_x / 8) + 4 * rest - 16, 0.0f);
  float y_lanes[4];
  #pragma unroll
  for (int32_t lane = 0; lane < 4; lane++) {
    const int32_t rest_2 = thread_x % 8;
    y_lanes[lane] = 4 * rest_2 + lane < 16
        ? (4 * rest_2 + lane < 16 ? a[40 * (thread_x / 8) + 8 * rest_2 + 2 * lane + 1] : 0.0f)
        : b_lanes[lane];
  }
  store_f32x4(&y[4 * thread_x], y_lanes);
}

EXPORT void slice_and_join(const float *__restrict__ a, const float *__restrict__ b, float *__restrict__ y) {
  LAUNCH(y_kernel, dim3(1, 1, 1), dim3(32, 1, 1), a, b, y);
}

#include "exactop.h"

// y = astype(x, dtype='float8_e4m3fn', saturate=True)
EXPORT __global__ __launch_bounds__(64)
void y_kernel(const float *__restrict__ x, e4m3fn *__restrict__ y) {
  const int32_t thread_x = threadIdx.x;
  const int32_t i = 4 * thread_x;
  float x_lanes[4];
  load_f32x4(x_lanes, &x[i]);
  e4m3fn y_lanes[4];
  #pragma unroll
  for (int32_t lane = 0; lane < 4; lane++) {
    y_lanes[lane] = e4m3fn_from_f32(smaller_f32(448.0f, larger_f32(-448.0f, x_lanes[lane])));
  }
  store_e4m3fnx4(&y[i], y_lanes);
}

EXPORT void float8_cast(const float *__restrict__ x, e4m3fn *__restrict__ y) {
  LAUNCH(y_kernel, dim3(1, 1, 1), dim3(64, 1, 1), x, y);
}

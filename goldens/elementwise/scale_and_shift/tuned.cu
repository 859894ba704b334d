#include "exactop.h"

// y_multiply = multiply(x, y_reshape)
// y = add(y_multiply, y_reshape_2)
EXPORT __global__ __launch_bounds__(128)
void y_kernel(const float *__restrict__ x, const float *__restrict__ scale, const float *__restrict__ shift,
    float *__restrict__ y) {
  const int32_t i0_i1_i2_i3_outer = blockIdx.x;
  const int32_t thread_x = threadIdx.x;
  if (128 * i0_i1_i2_i3_outer + thread_x < 576) {
    float x_lanes[4];
    load_f32x4(x_lanes, &x[512 * i0_i1_i2_i3_outer + 4 * thread_x]);
    float y_lanes[4];
    #pragma unroll
    for (int32_t lane = 0; lane < 4; lane++) {
      const int32_t rest = (128 * i0_i1_i2_i3_outer + thread_x) / 36 % 8;
      const float y_multiply = x_lanes[lane] * scale[rest];
      y_lanes[lane] = y_multiply + shift[rest];
    }
    store_f32x4(&y[512 * i0_i1_i2_i3_outer + 4 * thread_x], y_lanes);
  }
}

EXPORT void scale_and_shift(const float *__restrict__ x, const float *__restrict__ scale,
    const float *__restrict__ shift, float *__restrict__ y) {
  LAUNCH(y_kernel, dim3(5, 1, 1), dim3(128, 1, 1), x, scale, shift, y);
}

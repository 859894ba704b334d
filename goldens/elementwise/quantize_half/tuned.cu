#include "exactop.h"

// y_astype = astype(x, dtype='float32')
// y_multiply = multiply(y_astype, y_constant)
// y_round = round(y_multiply, halves='even')
// y_maximum = maximum(y_round, y_constant_2)
// y_minimum = minimum(y_maximum, y_constant_3)
// y = astype(y_minimum, dtype='int8')
EXPORT __global__ __launch_bounds__(40)
void y_kernel(const f16 *__restrict__ x, int8_t *__restrict__ y) {
  const int32_t thread_x = threadIdx.x;
  const int32_t i = 2 * thread_x;
  f16 x_lanes[2];
  load_f16x2(x_lanes, &x[i]);
  int8_t y_lanes[2];
  #pragma unroll
  for (int32_t lane = 0; lane < 2; lane++) {
    const float y_astype = f32_from_f16(x_lanes[lane]);
    const float y_multiply = y_astype * 16.0f;
    const float y_round = rint_f32(y_multiply);
    y_lanes[lane] = i8_from_f32(y_round);
  }
  store_i8x2(&y[i], y_lanes);
}

EXPORT void quantize_half(const f16 *__restrict__ x, int8_t *__restrict__ y) {
  LAUNCH(y_kernel, dim3(1, 1, 1), dim3(40, 1, 1), x, y);
}

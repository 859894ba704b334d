#include "exactop.h"

// y_astype = astype(x, dtype='float32')
// y_multiply = multiply(y_astype, y_constant)
// y_round = round(y_multiply, halves='even')
// y_maximum = maximum(y_round, y_constant_2)
// y_minimum = minimum(y_maximum, y_constant_3)
// y = astype(y_minimum, dtype='int8')
void quantize_half(const f16 *restrict x, int8_t *restrict y) {
  #pragma GCC unroll 5
  for (int32_t i = 0; i < 5; i++) {
    const f32x16 y_astype = f32x16_from_f16x16(load_f16x16(&x[16 * i]));
    const f32x16 y_multiply = y_astype * 16.0f;
    const f32x16 y_round = rint_f32x16(y_multiply);
    store_i8x16(&y[16 * i], i8x16_from_f32x16(y_round));
  }
}

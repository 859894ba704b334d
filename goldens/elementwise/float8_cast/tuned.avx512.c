#include "exactop.h"

// y = astype(x, dtype='float8_e4m3fn', saturate=True)
void float8_cast(const float *restrict x, e4m3fn *restrict y) {
  for (int32_t i_outer = 0; i_outer < 4; i_outer++) {
    #pragma GCC unroll 4
    for (int32_t i_inner = 0; i_inner < 4; i_inner++) {
      const int32_t i = 64 * i_outer + 16 * i_inner;
      store_e4m3fnx16(&y[i],
          e4m3fnx16_from_f32x16(smaller_f32x16(splat_f32x16(448.0f),
          larger_f32x16(splat_f32x16(-448.0f), load_f32x16(&x[i])))));
    }
  }
}

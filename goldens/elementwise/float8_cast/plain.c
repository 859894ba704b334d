#include "exactop.h"

// y = astype(x, dtype='float8_e4m3fn', saturate=True)
void float8_cast(const float *restrict x, e4m3fn *restrict y) {
  for (int32_t i = 0; i < 256; i++) {
    y[i] = e4m3fn_from_f32(smaller_f32(448.0f, larger_f32(-448.0f, x[i])));
  }
}

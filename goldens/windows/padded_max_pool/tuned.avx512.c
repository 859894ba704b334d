#include "exactop.h"

// y = max_pool(x, kernel=(3, 3), stride=(2, 2), padding=(1, 1, 1, 1), dilation=(1, 1), ceil_mode=False)
void padded_max_pool(const float *restrict x, float *restrict y) {
  for (int32_t c = 0; c < 4; c++) {
    _Alignas(64) float y_columns[32];
    // y_columns
    #pragma GCC unroll 2
    for (int32_t ow = 0; ow < 2; ow++) {
      f32x16 maximum = splat_f32x16(-INFINITY);
      #pragma GCC unroll 3
      for (int32_t kh = 0; kh < 3; kh++) {
        maximum = maximum_f32x16(maximum, kh >= 1 ? load_f32x16(&x[512 * c + 32 * kh + 16 * ow - 32])
            : splat_f32x16(-INFINITY));
      }
      store_f32x16(&y_columns[16 * ow], maximum);
    }
    // y
    f32x16 maximum = splat_f32x16(-INFINITY);
    #pragma GCC unroll 3
    for (int32_t kw = 0; kw < 3; kw++) {
      maximum = maximum_f32x16(maximum,
          load_even_part_f32x16(y_columns, kw - 1, 1 - (kw + 1) / 2, 16, splat_f32x16(-INFINITY)));
    }
    store_f32x16(&y[128 * c], maximum);
    for (int32_t oh = 1; oh < 8; oh++) {
      _Alignas(64) float y_columns_2[32];
      // y_columns
      #pragma GCC unroll 2
      for (int32_t ow = 0; ow < 2; ow++) {
        f32x16 maximum_2 = splat_f32x16(-INFINITY);
        #pragma GCC unroll 3
        for (int32_t kh = 0; kh < 3; kh++) {
          maximum_2 = maximum_f32x16(maximum_2, load_f32x16(&x[512 * c + 64 * oh + 32 * kh + 16 * ow - 32]));
        }
        store_f32x16(&y_columns_2[16 * ow], maximum_2);
      }
      // y
      f32x16 maximum_2 = splat_f32x16(-INFINITY);
      #pragma GCC unroll 3
      for (int32_t kw = 0; kw < 3; kw++) {
        maximum_2 = maximum_f32x16(maximum_2,
            load_even_part_f32x16(y_columns_2, kw - 1, 1 - (kw + 1) / 2, 16, splat_f32x16(-INFINITY)));
      }
      store_f32x16(&y[128 * c + 16 * oh], maximum_2);
    }
  }
}

#include "exactop.h"

// y = max_pool(x, kernel=(3, 3), stride=(2, 2), padding=(1, 1, 1, 1), dilation=(1, 1), ceil_mode=False)
void padded_max_pool(const float *restrict x, float *restrict y) {
  for (int32_t c = 0; c < 4; c++) {
    for (int32_t oh = 0; oh < 8; oh++) {
      for (int32_t ow = 0; ow < 16; ow++) {
        float maximum = -INFINITY;
        for (int32_t kh = 0; kh < 3; kh++) {
          for (int32_t kw = 0; kw < 3; kw++) {
            maximum = maximum_f32(maximum, 2 * oh + kh >= 1 && 2 * ow + kw >= 1
                ? x[512 * c + 64 * oh + 32 * kh + 2 * ow + kw - 33] : -INFINITY);
          }
        }
        y[128 * c + 16 * oh + ow] = maximum;
      }
    }
  }
}

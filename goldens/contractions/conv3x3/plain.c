#include "exactop.h"

// y = conv(x, weight, stride=(1, 1), padding=(0, 0, 0, 0), dilation=(1, 1), groups=1)
void conv3x3(const float *restrict x, const float *restrict weight, float *restrict y) {
  for (int32_t n = 0; n < 2; n++) {
    for (int32_t f = 0; f < 32; f++) {
      for (int32_t oh = 0; oh < 5; oh++) {
        for (int32_t ow = 0; ow < 5; ow++) {
          float sum = 0.0f;
          for (int32_t c = 0; c < 16; c++) {
            for (int32_t kh = 0; kh < 3; kh++) {
              for (int32_t kw = 0; kw < 3; kw++) {
                sum += x[784 * n + 49 * c + 7 * kh + 7 * oh + kw + ow] * weight[144 * f + 9 * c + 3 * kh
                    + kw];
              }
            }
          }
          y[800 * n + 25 * f + 5 * oh + ow] = sum;
        }
      }
    }
  }
}

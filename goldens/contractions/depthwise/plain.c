#include "exactop.h"

// y = conv(x, weight, stride=(1, 1), padding=(1, 1, 1, 1), dilation=(1, 1), groups=4)
void depthwise(const float *restrict x, const float *restrict weight, float *restrict y) {
  for (int32_t g = 0; g < 4; g++) {
    for (int32_t oh = 0; oh < 16; oh++) {
      for (int32_t ow = 0; ow < 32; ow++) {
        float sum = 0.0f;
        for (int32_t kh = 0; kh < 3; kh++) {
          for (int32_t kw = 0; kw < 3; kw++) {
            sum += (kh + oh >= 1 && kh + oh < 17 && kw + ow >= 1 && kw + ow < 33
                ? x[512 * g + 32 * kh + 32 * oh + kw + ow - 33] : 0.0f) * weight[9 * g + 3 * kh + kw];
          }
        }
        y[512 * g + 32 * oh + ow] = sum;
      }
    }
  }
}

#include "exactop.h"

// y = avg_pool(x, kernel=(3,), stride=(2,), padding=(1, 1), dilation=(1,), ceil_mode=True,
//     count_include_pad=False)
static void y_count_kernel(float *restrict y_count) {
  for (int32_t ow = 0; ow < 17; ow++) {
    y_count[ow] = (float)(minimum_i32(33 - 2 * ow, 2) - maximum_i32(1 - 2 * ow, 0) + 1);
  }
}

// y = avg_pool(x, kernel=(3,), stride=(2,), padding=(1, 1), dilation=(1,), ceil_mode=True,
//     count_include_pad=False)
static void y_kernel(const float *restrict x, const float *restrict y_count, float *restrict y) {
  for (int32_t n = 0; n < 2; n++) {
    for (int32_t c = 0; c < 3; c++) {
      for (int32_t ow = 0; ow < 17; ow++) {
        float sum = 0.0f;
        for (int32_t kw = 0; kw < 3; kw++) {
          sum += 2 * ow + kw >= 1 && 2 * ow + kw < 34 ? x[99 * n + 33 * c + 2 * ow + kw - 1] : 0.0f;
        }
        y[51 * n + 17 * c + ow] = sum / y_count[ow];
      }
    }
  }
}

const int64_t ragged_avg_pool_workspace_bytes = 128;

void ragged_avg_pool(const float *restrict x, float *restrict y, char *workspace) {
  float *y_count = (float *)workspace;
  y_count_kernel(y_count);

  y_kernel(x, y_count, y);
}

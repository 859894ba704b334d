#include "exactop.h"

// half_total_broadcast_to = broadcast_to(half_total_constant, shape=(16,))
static void half_total_broadcast_to_kernel(float *restrict half_total_broadcast_to) {
  for (int32_t i = 0; i < 16; i++) {
    half_total_broadcast_to[i] = 0.5f;
  }
}

// half_total_sum = sum(x, axis=(0, 2, 3), keepdims=False)
static void half_total_sum_kernel(const float *restrict x, float *restrict half_total_sum) {
  for (int32_t i = 0; i < 16; i++) {
    float sum = 0.0f;
    for (int32_t k0 = 0; k0 < 16; k0++) {
      for (int32_t k1 = 0; k1 < 16; k1++) {
        for (int32_t k2 = 0; k2 < 16; k2++) {
          sum += x[4096 * k0 + 256 * i + 16 * k1 + k2];
        }
      }
    }
    half_total_sum[i] = sum;
  }
}

// half_total = multiply(half_total_broadcast_to, half_total_sum)
static void half_total_kernel(const float *restrict half_total_broadcast_to,
    const float *restrict half_total_sum, float *restrict half_total) {
  for (int32_t i = 0; i < 16; i++) {
    half_total[i] = half_total_broadcast_to[i] * half_total_sum[i];
  }
}

const int64_t half_channel_sum_workspace_bytes = 128;

void half_channel_sum(const float *restrict x, float *restrict half_total, float *restrict total,
    char *workspace) {
  float *half_total_broadcast_to = (float *)workspace;
  half_total_broadcast_to_kernel(half_total_broadcast_to);

  float *half_total_sum = (float *)(workspace + 64);
  half_total_sum_kernel(x, half_total_sum);

  half_total_kernel(half_total_broadcast_to, half_total_sum, half_total);

  half_total_sum_kernel(x, total);
}

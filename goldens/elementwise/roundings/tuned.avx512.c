#include "exactop.h"

// even = round(x, halves='even')
static void even_kernel(const float *restrict x, float *restrict even) {
  #pragma GCC unroll 6
  for (int32_t i = 0; i < 6; i++) {
    store_f32x16(&even[16 * i], rint_f32x16(load_f32x16(&x[16 * i])));
  }
}

// away = round(x, halves='away')
static void away_kernel(const float *restrict x, float *restrict away) {
  #pragma GCC unroll 6
  for (int32_t i = 0; i < 6; i++) {
    store_f32x16(&away[16 * i], round_f32x16(load_f32x16(&x[16 * i])));
  }
}

// down = floor(x)
static void down_kernel(const float *restrict x, float *restrict down) {
  #pragma GCC unroll 6
  for (int32_t i = 0; i < 6; i++) {
    store_f32x16(&down[16 * i], floor_f32x16(load_f32x16(&x[16 * i])));
  }
}

void roundings(const float *restrict x, float *restrict even, float *restrict away, float *restrict down) {
  even_kernel(x, even);

  away_kernel(x, away);

  down_kernel(x, down);
}

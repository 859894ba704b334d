#include "exactop.h"

// even = round(x, halves='even')
static void even_kernel(const float *restrict x, float *restrict even) {
  for (int32_t i = 0; i < 96; i++) {
    even[i] = rint_f32(x[i]);
  }
}

// away = round(x, halves='away')
static void away_kernel(const float *restrict x, float *restrict away) {
  for (int32_t i = 0; i < 96; i++) {
    away[i] = round_f32(x[i]);
  }
}

// down = floor(x)
static void down_kernel(const float *restrict x, float *restrict down) {
  for (int32_t i = 0; i < 96; i++) {
    down[i] = floor_f32(x[i]);
  }
}

void roundings(const float *restrict x, float *restrict even, float *restrict away, float *restrict down) {
  even_kernel(x, even);

  away_kernel(x, away);

  down_kernel(x, down);
}

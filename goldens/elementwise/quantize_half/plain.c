#include "exactop.h"

// y_astype = astype(x, dtype='float32')
static void y_astype_kernel(const f16 *restrict x, float *restrict y_astype) {
  for (int32_t i = 0; i < 80; i++) {
    y_astype[i] = f32_from_f16(x[i]);
  }
}

// y_multiply = multiply(y_astype, y_constant)
static void y_multiply_kernel(const float *restrict y_astype, float *restrict y_multiply) {
  for (int32_t i = 0; i < 80; i++) {
    y_multiply[i] = y_astype[i] * 16.0f;
  }
}

// y_round = round(y_multiply, halves='even')
static void y_round_kernel(const float *restrict y_multiply, float *restrict y_round) {
  for (int32_t i = 0; i < 80; i++) {
    y_round[i] = rint_f32(y_multiply[i]);
  }
}

// y_maximum = maximum(y_round, y_constant_2)
static void y_maximum_kernel(const float *restrict y_round, float *restrict y_maximum) {
  for (int32_t i = 0; i < 80; i++) {
    y_maximum[i] = maximum_f32(y_round[i], -128.0f);
  }
}

// y_minimum = minimum(y_maximum, y_constant_3)
static void y_minimum_kernel(const float *restrict y_maximum, float *restrict y_minimum) {
  for (int32_t i = 0; i < 80; i++) {
    y_minimum[i] = minimum_f32(y_maximum[i], 127.0f);
  }
}

// y = astype(y_minimum, dtype='int8')
static void y_kernel(const float *restrict y_minimum, int8_t *restrict y) {
  for (int32_t i = 0; i < 80; i++) {
    y[i] = i8_from_f32(y_minimum[i]);
  }
}

const int64_t quantize_half_workspace_bytes = 640;

void quantize_half(const f16 *restrict x, int8_t *restrict y, char *workspace) {
  float *y_astype = (float *)workspace;
  y_astype_kernel(x, y_astype);

  float *y_multiply = (float *)(workspace + 320);
  y_multiply_kernel(y_astype, y_multiply);

  float *y_round = (float *)workspace;
  y_round_kernel(y_multiply, y_round);

  float *y_maximum = (float *)(workspace + 320);
  y_maximum_kernel(y_round, y_maximum);

  float *y_minimum = (float *)workspace;
  y_minimum_kernel(y_maximum, y_minimum);

  y_kernel(y_minimum, y);
}

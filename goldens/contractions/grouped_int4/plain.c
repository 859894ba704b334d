#include "exactop.h"

// w_astype = astype(codes, dtype='int32')
static void w_astype_kernel(const uint8_t *restrict codes, int32_t *restrict w_astype) {
  for (int32_t i = 0; i < 32; i++) {
    for (int32_t j = 0; j < 32; j++) {
      const int32_t at = 32 * i + j;
      w_astype[at] = (int32_t)unpack_uint4(codes, at);
    }
  }
}

// w_astype_2 = astype(zeros, dtype='int32')
static void w_astype_2_kernel(const uint8_t *restrict zeros, int32_t *restrict w_astype_2) {
  for (int32_t i = 0; i < 2; i++) {
    for (int32_t j = 0; j < 32; j++) {
      const int32_t at = 32 * i + j;
      w_astype_2[at] = (int32_t)unpack_uint4(zeros, at);
    }
  }
}

// w_broadcast_to = broadcast_to(w_reshape, shape=(2, 16, 32))
static void w_broadcast_to_kernel(const int32_t *restrict w_astype_2, int32_t *restrict w_broadcast_to) {
  for (int32_t i0 = 0; i0 < 2; i0++) {
    for (int32_t i1 = 0; i1 < 16; i1++) {
      for (int32_t i2 = 0; i2 < 32; i2++) {
        w_broadcast_to[512 * i0 + 32 * i1 + i2] = w_astype_2[32 * i0 + i2];
      }
    }
  }
}

// w_subtract = subtract(w_astype, w_reshape_2)
static void w_subtract_kernel(const int32_t *restrict w_astype, const int32_t *restrict w_broadcast_to,
    int32_t *restrict w_subtract) {
  for (int32_t i = 0; i < 32; i++) {
    for (int32_t j = 0; j < 32; j++) {
      const int32_t at = 32 * i + j;
      w_subtract[at] = subtract_i32(w_astype[at], w_broadcast_to[at]);
    }
  }
}

// w_astype_3 = astype(w_subtract, dtype='float32')
static void w_astype_3_kernel(const int32_t *restrict w_subtract, float *restrict w_astype_3) {
  for (int32_t i = 0; i < 32; i++) {
    for (int32_t j = 0; j < 32; j++) {
      const int32_t at = 32 * i + j;
      w_astype_3[at] = (float)w_subtract[at];
    }
  }
}

// w_broadcast_to_2 = broadcast_to(w_reshape_3, shape=(2, 16, 32))
static void w_broadcast_to_2_kernel(const float *restrict scales, float *restrict w_broadcast_to_2) {
  for (int32_t i0 = 0; i0 < 2; i0++) {
    for (int32_t i1 = 0; i1 < 16; i1++) {
      for (int32_t i2 = 0; i2 < 32; i2++) {
        w_broadcast_to_2[512 * i0 + 32 * i1 + i2] = scales[32 * i0 + i2];
      }
    }
  }
}

// w_multiply = multiply(w_astype_3, w_reshape_4)
static void w_multiply_kernel(const float *restrict w_astype_3, const float *restrict w_broadcast_to_2,
    float *restrict w_multiply) {
  for (int32_t i = 0; i < 32; i++) {
    for (int32_t j = 0; j < 32; j++) {
      const int32_t at = 32 * i + j;
      w_multiply[at] = w_astype_3[at] * w_broadcast_to_2[at];
    }
  }
}

// y = matmul(x, w)
static void y_kernel(const float *restrict x, const float *restrict w_multiply, float *restrict y) {
  for (int32_t j = 0; j < 32; j++) {
    float sum = 0.0f;
    for (int32_t k = 0; k < 32; k++) {
      sum += x[k] * w_multiply[32 * k + j];
    }
    y[j] = sum;
  }
}

const int64_t grouped_int4_workspace_bytes = 12544;

// `constants` points to the weights as this schedule packs them, which are not the model's own arrays.
// Get them from codegen.packed_constants, or from `exactop emit --bundle`, whose entry checks them.
void grouped_int4(const float *restrict x, float *restrict y, const void *const *constants, char *workspace) {
  const uint8_t *codes = (const uint8_t *)constants[0];
  int32_t *w_astype = (int32_t *)workspace;
  w_astype_kernel(codes, w_astype);

  const uint8_t *zeros = (const uint8_t *)constants[1];
  int32_t *w_astype_2 = (int32_t *)(workspace + 4096);
  w_astype_2_kernel(zeros, w_astype_2);

  int32_t *w_broadcast_to = (int32_t *)(workspace + 4352);
  w_broadcast_to_kernel(w_astype_2, w_broadcast_to);

  int32_t *w_subtract = (int32_t *)(workspace + 8448);
  w_subtract_kernel(w_astype, w_broadcast_to, w_subtract);

  float *w_astype_3 = (float *)workspace;
  w_astype_3_kernel(w_subtract, w_astype_3);

  const float *scales = (const float *)constants[2];
  float *w_broadcast_to_2 = (float *)(workspace + 4096);
  w_broadcast_to_2_kernel(scales, w_broadcast_to_2);

  float *w_multiply = (float *)(workspace + 8192);
  w_multiply_kernel(w_astype_3, w_broadcast_to_2, w_multiply);

  y_kernel(x, w_multiply, y);
}

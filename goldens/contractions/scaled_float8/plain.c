#include "exactop.h"

// a_wide = astype(a, dtype='float32')
static void a_wide_kernel(const e4m3fn *restrict a, float *restrict a_wide) {
  for (int32_t i = 0; i < 16; i++) {
    for (int32_t j = 0; j < 32; j++) {
      const int32_t at = 32 * i + j;
      a_wide[at] = f32_from_e4m3fn(a[at]);
    }
  }
}

// b_wide = astype(b, dtype='float32')
static void b_wide_kernel(const e4m3fn *restrict b, float *restrict b_wide) {
  for (int32_t i = 0; i < 32; i++) {
    for (int32_t j = 0; j < 32; j++) {
      const int32_t at = 32 * i + j;
      b_wide[at] = f32_from_e4m3fn(b[at]);
    }
  }
}

// product = matmul(a_wide, b_wide)
static void product_kernel(const float *restrict a_wide, const float *restrict b_wide,
    float *restrict product) {
  for (int32_t i = 0; i < 16; i++) {
    for (int32_t j = 0; j < 32; j++) {
      float sum = 0.0f;
      for (int32_t k = 0; k < 32; k++) {
        sum += a_wide[32 * i + k] * b_wide[32 * k + j];
      }
      product[32 * i + j] = sum;
    }
  }
}

// by_rows = multiply(product, a_scale)
static void by_rows_kernel(const float *restrict product, const float *restrict a_scale,
    float *restrict by_rows) {
  for (int32_t i = 0; i < 16; i++) {
    for (int32_t j = 0; j < 32; j++) {
      const int32_t at = 32 * i + j;
      by_rows[at] = product[at] * a_scale[i];
    }
  }
}

// y = multiply(by_rows, b_scale)
static void y_kernel(const float *restrict by_rows, const float *restrict b_scale, float *restrict y) {
  for (int32_t i = 0; i < 16; i++) {
    for (int32_t j = 0; j < 32; j++) {
      const int32_t at = 32 * i + j;
      y[at] = by_rows[at] * b_scale[j];
    }
  }
}

const int64_t scaled_float8_workspace_bytes = 8192;

void scaled_float8(const e4m3fn *restrict a, const e4m3fn *restrict b, const float *restrict a_scale,
    const float *restrict b_scale, float *restrict y, char *workspace) {
  float *a_wide = (float *)workspace;
  a_wide_kernel(a, a_wide);

  float *b_wide = (float *)(workspace + 2048);
  b_wide_kernel(b, b_wide);

  float *product = (float *)(workspace + 6144);
  product_kernel(a_wide, b_wide, product);

  float *by_rows = (float *)workspace;
  by_rows_kernel(product, a_scale, by_rows);

  y_kernel(by_rows, b_scale, y);
}

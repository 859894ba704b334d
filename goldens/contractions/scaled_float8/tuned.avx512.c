#include "exactop.h"

// Decode a_wide
static void a_wide_packed_kernel(const e4m3fn *restrict a, float *restrict a_wide_packed) {
  for (int32_t i_k_outer = 0; i_k_outer < 8; i_k_outer++) {
    #pragma GCC unroll 4
    for (int32_t i_k_inner = 0; i_k_inner < 4; i_k_inner++) {
      const int32_t i_k = 64 * i_k_outer + 16 * i_k_inner;
      store_f32x16(&a_wide_packed[i_k], f32x16_from_e4m3fnx16(load_e4m3fnx16(&a[i_k])));
    }
  }
}

// a_wide = astype(a, dtype='float32')
// b_wide = astype(b, dtype='float32')
// product = matmul(a_wide, b_wide)
// by_rows = multiply(product, a_scale)
// y = multiply(by_rows, b_scale)
static void y_kernel(const float *restrict a_wide_packed, const e4m3fn *restrict b,
    const float *restrict a_scale, const float *restrict b_scale, float *restrict y) {
  for (int32_t j_outer = 0; j_outer < 2; j_outer++) {
    f32x16 sum[16];
    #pragma GCC unroll 16
    for (int32_t i = 0; i < 16; i++) {
      sum[i] = splat_f32x16(0.0f);
    }
    const int32_t j = 16 * j_outer;
    for (int32_t k = 0; k < 32; k++) {
      #pragma GCC unroll 16
      for (int32_t i = 0; i < 16; i++) {
        const f32x16 b_wide = f32x16_from_e4m3fnx16(load_e4m3fnx16(&b[32 * k + j]));
        sum[i] = axpy_f32x16(a_wide_packed[32 * i + k], b_wide, sum[i]);
      }
    }
    #pragma GCC unroll 16
    for (int32_t i = 0; i < 16; i++) {
      const f32x16 by_rows = sum[i] * a_scale[i];
      store_f32x16(&y[32 * i + j], by_rows * load_f32x16(&b_scale[j]));
    }
  }
}

const int64_t scaled_float8_workspace_bytes = 2048;

void scaled_float8(const e4m3fn *restrict a, const e4m3fn *restrict b, const float *restrict a_scale,
    const float *restrict b_scale, float *restrict y, char *workspace) {
  float *a_wide_packed = (float *)workspace;
  a_wide_packed_kernel(a, a_wide_packed);

  y_kernel(a_wide_packed, b, a_scale, b_scale, y);
}

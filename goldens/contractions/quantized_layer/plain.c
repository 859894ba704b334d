#include "exactop.h"

// total_astype = astype(x, dtype='int32')
static void total_astype_kernel(const uint8_t *restrict x, int32_t *restrict total_astype) {
  for (int32_t i = 0; i < 8; i++) {
    for (int32_t j = 0; j < 16; j++) {
      const int32_t at = 16 * i + j;
      total_astype[at] = (int32_t)x[at];
    }
  }
}

// total_astype_2 = astype(x_zero, dtype='int32')
static void total_astype_2_kernel(const uint8_t *restrict x_zero, int32_t *restrict total_astype_2) {
  total_astype_2[0] = (int32_t)x_zero[0];
}

// total_subtract = subtract(total_astype, total_astype_2)
static void total_subtract_kernel(const int32_t *restrict total_astype,
    const int32_t *restrict total_astype_2, int32_t *restrict total_subtract) {
  for (int32_t i = 0; i < 8; i++) {
    for (int32_t j = 0; j < 16; j++) {
      const int32_t at = 16 * i + j;
      total_subtract[at] = subtract_i32(total_astype[at], total_astype_2[0]);
    }
  }
}

// total_astype_3 = astype(weight, dtype='int32')
static void total_astype_3_kernel(const int8_t *restrict weight, int32_t *restrict total_astype_3) {
  for (int32_t i = 0; i < 16; i++) {
    for (int32_t j = 0; j < 16; j++) {
      const int32_t at = 16 * i + j;
      total_astype_3[at] = (int32_t)weight[at];
    }
  }
}

// total = matmul(total_subtract, total_astype_3)
static void total_kernel(const int32_t *restrict total_subtract, const int32_t *restrict total_astype_3,
    int32_t *restrict total) {
  for (int32_t i = 0; i < 8; i++) {
    for (int32_t j = 0; j < 16; j++) {
      int32_t sum = 0;
      for (int32_t k = 0; k < 16; k++) {
        sum = add_i32(sum, multiply_i32(total_subtract[16 * i + k], total_astype_3[16 * k + j]));
      }
      total[16 * i + j] = sum;
    }
  }
}

// wide = astype(total, dtype='float32')
static void wide_kernel(const int32_t *restrict total, float *restrict wide) {
  for (int32_t i = 0; i < 8; i++) {
    for (int32_t j = 0; j < 16; j++) {
      const int32_t at = 16 * i + j;
      wide[at] = (float)total[at];
    }
  }
}

// y = multiply(wide, scale)
static void y_kernel(const float *restrict wide, const float *restrict scale, float *restrict y) {
  for (int32_t i = 0; i < 8; i++) {
    for (int32_t j = 0; j < 16; j++) {
      const int32_t at = 16 * i + j;
      y[at] = wide[at] * scale[j];
    }
  }
}

const int64_t quantized_layer_workspace_bytes = 2112;

// `constants` points to the weights as this schedule packs them, which are not the model's own arrays.
// Get them from codegen.packed_constants, or from `exactop emit --bundle`, whose entry checks them.
void quantized_layer(const uint8_t *restrict x, const uint8_t *restrict x_zero, const float *restrict scale,
    float *restrict y, const void *const *constants, char *workspace) {
  int32_t *total_astype = (int32_t *)workspace;
  total_astype_kernel(x, total_astype);

  int32_t *total_astype_2 = (int32_t *)(workspace + 512);
  total_astype_2_kernel(x_zero, total_astype_2);

  int32_t *total_subtract = (int32_t *)(workspace + 576);
  total_subtract_kernel(total_astype, total_astype_2, total_subtract);

  const int8_t *weight = (const int8_t *)constants[0];
  int32_t *total_astype_3 = (int32_t *)(workspace + 1088);
  total_astype_3_kernel(weight, total_astype_3);

  int32_t *total = (int32_t *)workspace;
  total_kernel(total_subtract, total_astype_3, total);

  float *wide = (float *)(workspace + 512);
  wide_kernel(total, wide);

  y_kernel(wide, scale, y);
}

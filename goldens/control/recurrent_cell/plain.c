#include "exactop.h"

// hidden_first = identity(y_constant)
static void hidden_first_kernel(const float *restrict y_constant, float *restrict hidden_first) {
  for (int32_t i = 0; i < 8; i++) {
    hidden_first[i] = y_constant[i];
  }
}

// product = matmul(hidden, weight)
static void product_kernel(const float *restrict hidden, const float *restrict weight,
    float *restrict product) {
  for (int32_t j = 0; j < 8; j++) {
    float sum = 0.0f;
    for (int32_t k = 0; k < 8; k++) {
      sum += hidden[k] * weight[8 * k + j];
    }
    product[j] = sum;
  }
}

// total = add(row, product)
static void total_kernel(const float *restrict row, const float *restrict product, float *restrict total) {
  for (int32_t i = 0; i < 8; i++) {
    total[i] = row[i] + product[i];
  }
}

// new = tanh(total)
static void new_kernel(const float *restrict total, float *restrict new_) {
  for (int32_t i = 0; i < 8; i++) {
    new_[i] = tanh_f32(total[i]);
  }
}

// y = identity(y_last)
static void y_kernel(const float *restrict y_last, float *restrict y) {
  for (int32_t i = 0; i < 20; i++) {
    for (int32_t j = 0; j < 8; j++) {
      const int32_t at = 8 * i + j;
      y[at] = y_last[at];
    }
  }
}

const int64_t recurrent_cell_workspace_bytes = 832;

// `constants` points to the weights as this schedule packs them, which are not the model's own arrays.
// Get them from codegen.packed_constants, or from `exactop emit --bundle`, whose entry checks them.
void recurrent_cell(const float *restrict x, float *restrict y, const void *const *constants,
    char *workspace) {
  const float *y_constant = (const float *)constants[0];
  float *hidden_states = (float *)workspace;
  hidden_first_kernel(y_constant, hidden_states);

  const float *weight = (const float *)constants[1];
  float *product = (float *)(workspace + 704);
  float *total = (float *)(workspace + 768);
  // y_loop, y = loop(y_constant, x, weight, body=<4 nodes>, trips=20, carried=1, scanned=1, reverse=False,
  //     conditional=False)
  for (int64_t step = 0; step < 20; step++) {
    product_kernel(hidden_states + 8 * step, weight, product);
    total_kernel(x + 8 * step, product, total);
    new_kernel(total, hidden_states + 8 * step + 8);
  }

  y_kernel(hidden_states + 8, y);
}

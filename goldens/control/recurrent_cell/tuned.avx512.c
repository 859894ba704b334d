#include "exactop.h"

// hidden_first = identity(y_constant)
static void hidden_first_kernel(const float *restrict y_constant, float *restrict hidden_first) {
  store_f32x8(hidden_first, load_f32x8(y_constant));
}

// product = matmul(hidden, weight)
// total = add(row, product)
// new = tanh(total)
static void new_kernel(const float *restrict hidden, const float *restrict weight, const float *restrict row,
    float *restrict new_) {
  f32x8 sum = splat_f32x8(0.0f);
  #pragma GCC unroll 8
  for (int32_t k = 0; k < 8; k++) {
    sum = axpy_f32x8(hidden[k], load_f32x8(&weight[8 * k]), sum);
  }
  const f32x8 total = load_f32x8(row) + sum;
  store_f32x8(new_, tanh_f32x8(total));
}

// y = identity(y_last)
static void y_kernel(const float *restrict y_last, float *restrict y) {
  for (int32_t i_j_outer = 0; i_j_outer < 2; i_j_outer++) {
    #pragma GCC unroll 4
    for (int32_t i_j_inner = 0; i_j_inner < 4; i_j_inner++) {
      const int32_t i_j = 64 * i_j_outer + 16 * i_j_inner;
      store_f32x16(&y[i_j], load_f32x16(&y_last[i_j]));
    }
  }
  #pragma GCC unroll 2
  for (int32_t i_j_inner = 0; i_j_inner < 2; i_j_inner++) {
    const int32_t i_j = 16 * i_j_inner + 128;
    store_f32x16(&y[i_j], load_f32x16(&y_last[i_j]));
  }
}

const int64_t recurrent_cell_workspace_bytes = 704;

// `constants` points to the weights as this schedule packs them, which are not the model's own arrays.
// Get them from codegen.packed_constants, or from `exactop emit --bundle`, whose entry checks them.
void recurrent_cell(const float *restrict x, float *restrict y, const void *const *constants,
    char *workspace) {
  const float *y_constant = (const float *)constants[0];
  float *hidden_states = (float *)workspace;
  hidden_first_kernel(y_constant, hidden_states);

  const float *weight = (const float *)constants[1];
  // y_loop, y = loop(y_constant, x, weight, body=<4 nodes>, trips=20, carried=1, scanned=1, reverse=False,
  //     conditional=False)
  for (int64_t step = 0; step < 20; step++) {
    new_kernel(hidden_states + 8 * step, weight, x + 8 * step, hidden_states + 8 * step + 8);
  }

  y_kernel(hidden_states + 8, y);
}

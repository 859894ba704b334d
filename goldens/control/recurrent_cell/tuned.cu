#include "exactop.h"

// hidden_first = identity(y_constant)
EXPORT __global__ __launch_bounds__(8)
void hidden_first_kernel(const float *__restrict__ y_constant, float *__restrict__ hidden_first) {
  const int32_t thread_x = threadIdx.x;
  hidden_first[thread_x] = y_constant[thread_x];
}

// product = matmul(hidden, weight)
// total = add(row, product)
// new = tanh(total)
EXPORT __global__ __launch_bounds__(8)
void new_kernel(const float *__restrict__ hidden, const float *__restrict__ weight,
    const float *__restrict__ row, float *__restrict__ new_) {
  const int32_t thread_x = threadIdx.x;
  float sum = 0.0f;
  #pragma unroll
  for (int32_t k = 0; k < 8; k++) {
    sum = fma_f32(hidden[k], weight[8 * k + thread_x], sum);
  }
  const float total = row[thread_x] + sum;
  new_[thread_x] = tanh_f32(total);
}

// y = identity(y_last)
EXPORT __global__ __launch_bounds__(40)
void y_kernel(const float *__restrict__ y_last, float *__restrict__ y) {
  const int32_t thread_x = threadIdx.x;
  const int32_t i_j = 4 * thread_x;
  float y_last_lanes[4];
  load_f32x4(y_last_lanes, &y_last[i_j]);
  store_f32x4(&y[i_j], y_last_lanes);
}

EXPORT const int64_t recurrent_cell_workspace_bytes = 704;

// `constants` points to the weights as this schedule packs them, which are not the model's own arrays.
// Get them from codegen.packed_constants, or from `exactop emit --bundle`, whose entry checks them.
EXPORT void recurrent_cell(const float *__restrict__ x, float *__restrict__ y, const void *const *constants,
    char *workspace) {
  const float *y_constant = (const float *)constants[0];
  float *hidden_states = (float *)workspace;
  LAUNCH(hidden_first_kernel, dim3(1, 1, 1), dim3(8, 1, 1), y_constant, hidden_states);

  const float *weight = (const float *)constants[1];
  // y_loop, y = loop(y_constant, x, weight, body=<4 nodes>, trips=20, carried=1, scanned=1, reverse=False,
  //     conditional=False)
  for (int64_t step = 0; step < 20; step++) {
    LAUNCH(new_kernel, dim3(1, 1, 1), dim3(8, 1, 1), hidden_states + 8 * step, weight, x + 8 * step,
        hidden_states + 8 * step + 8);
  }

  LAUNCH(y_kernel, dim3(1, 1, 1), dim3(40, 1, 1), hidden_states + 8, y);
}

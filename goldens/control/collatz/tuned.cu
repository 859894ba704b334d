#include "exactop.h"

// steps_greater = greater(n, steps_constant)
// steps_loop_starts = identity(steps_greater)
EXPORT __global__ __launch_bounds__(1)
void steps_loop_starts_kernel(const int32_t *__restrict__ n, bool *__restrict__ steps_loop_starts) {
  const bool steps_greater = n[0] > 1;
  steps_loop_starts[0] = steps_greater;
}

// value_first = identity(n)
EXPORT __global__ __launch_bounds__(1)
void value_first_kernel(const int32_t *__restrict__ n, int32_t *__restrict__ value_first) {
  value_first[0] = n[0];
}

// steps_first = identity(steps_constant_2)
EXPORT __global__ __launch_bounds__(1)
void steps_first_kernel(int32_t *__restrict__ steps_first) {
  steps_first[0] = 0;
}

// value_next_remainder = remainder(value, value_next_constant)
// value_next_equal = equal(value_next_remainder, value_next_constant_2)
EXPORT __global__ __launch_bounds__(1)
void value_next_equal_kernel(const int32_t *__restrict__ value, bool *__restrict__ value_next_equal) {
  const int32_t value_next_remainder = remainder_i32(value[0], 2);
  value_next_equal[0] = value_next_remainder == 0;
}

// then_result = bitwise_right_shift(value, then_result_constant)
EXPORT __global__ __launch_bounds__(1)
void then_result_kernel(const int32_t *__restrict__ value, int32_t *__restrict__ then_result) {
  then_result[0] = shift_right_i32(value[0], 1);
}

// otherwise_result_multiply = multiply(otherwise_result_constant, value)
// otherwise_result = add(otherwise_result_multiply, otherwise_result_constant_2)
EXPORT __global__ __launch_bounds__(1)
void otherwise_result_kernel(const int32_t *__restrict__ value, int32_t *__restrict__ otherwise_result) {
  const int32_t otherwise_result_multiply = multiply_i32(3, value[0]);
  otherwise_result[0] = add_i32(otherwise_result_multiply, 1);
}

// going = greater(value_next, going_constant)
EXPORT __global__ __launch_bounds__(1)
void going_kernel(const int32_t *__restrict__ value_next, bool *__restrict__ going) {
  going[0] = value_next[0] > 1;
}

// steps_next = add(steps_2, steps_next_constant)
EXPORT __global__ __launch_bounds__(1)
void steps_next_kernel(const int32_t *__restrict__ steps_2, int32_t *__restrict__ steps_next) {
  steps_next[0] = add_i32(steps_2[0], 1);
}

EXPORT const int64_t collatz_workspace_bytes = 256;

EXPORT void collatz(const int32_t *__restrict__ n, int32_t *__restrict__ steps, char *workspace) {
  bool *steps_loop_going = (bool *)workspace;
  LAUNCH(steps_loop_starts_kernel, dim3(1, 1, 1), dim3(1, 1, 1), n, steps_loop_going);

  int32_t *value_states = (int32_t *)(workspace + 64);
  LAUNCH(value_first_kernel, dim3(1, 1, 1), dim3(1, 1, 1), n, value_states);

  int32_t *steps_states = (int32_t *)(workspace + 128);
  LAUNCH(steps_first_kernel, dim3(1, 1, 1), dim3(1, 1, 1), steps_states);

  bool *value_next_taken = (bool *)(workspace + 192);
  // steps_loop, steps = loop(steps_greater, n, steps_constant_2, body=<5 nodes>, trips=30, carried=2,
  //     scanned=0, reverse=False, conditional=True)
  int64_t step = 0;
  for (; step < 30 && is_set(steps_loop_going); step++) {
    const int64_t now = step % 2;
    const int64_t next = (step + 1) % 2;
    LAUNCH(value_next_equal_kernel, dim3(1, 1, 1), dim3(1, 1, 1), value_states + 4 * now, value_next_taken);
    // value_next = branch(value_next_equal, value, then=<1 node>, otherwise=<2 nodes>)
    if (is_set(value_next_taken)) {
      LAUNCH(then_result_kernel, dim3(1, 1, 1), dim3(1, 1, 1), value_states + 4 * now,
          value_states + 4 * next);
    } else {
      LAUNCH(otherwise_result_kernel, dim3(1, 1, 1), dim3(1, 1, 1), value_states + 4 * now,
          value_states + 4 * next);
    }
    LAUNCH(going_kernel, dim3(1, 1, 1), dim3(1, 1, 1), value_states + 4 * next, steps_loop_going);
    LAUNCH(steps_next_kernel, dim3(1, 1, 1), dim3(1, 1, 1), steps_states + 4 * now, steps_states + 4 * next);
  }

  LAUNCH(value_first_kernel, dim3(1, 1, 1), dim3(1, 1, 1), steps_states + 4 * (step % 2), steps);
}

#include "exactop.h"

// steps_greater = greater(n, steps_constant)
// steps_loop_starts = identity(steps_greater)
static void steps_loop_starts_kernel(const int32_t *restrict n, bool *restrict steps_loop_starts) {
  const bool steps_greater = n[0] > 1;
  steps_loop_starts[0] = steps_greater;
}

// value_first = identity(n)
static void value_first_kernel(const int32_t *restrict n, int32_t *restrict value_first) {
  value_first[0] = n[0];
}

// steps_first = identity(steps_constant_2)
static void steps_first_kernel(int32_t *restrict steps_first) {
  steps_first[0] = 0;
}

// value_next_remainder = remainder(value, value_next_constant)
// value_next_equal = equal(value_next_remainder, value_next_constant_2)
static void value_next_equal_kernel(const int32_t *restrict value, bool *restrict value_next_equal) {
  const int32_t value_next_remainder = remainder_i32(value[0], 2);
  value_next_equal[0] = value_next_remainder == 0;
}

// then_result = bitwise_right_shift(value, then_result_constant)
static void then_result_kernel(const int32_t *restrict value, int32_t *restrict then_result) {
  then_result[0] = shift_right_i32(value[0], 1);
}

// otherwise_result_multiply = multiply(otherwise_result_constant, value)
// otherwise_result = add(otherwise_result_multiply, otherwise_result_constant_2)
static void otherwise_result_kernel(const int32_t *restrict value, int32_t *restrict otherwise_result) {
  const int32_t otherwise_result_multiply = multiply_i32(3, value[0]);
  otherwise_result[0] = add_i32(otherwise_result_multiply, 1);
}

// going = greater(value_next, going_constant)
static void going_kernel(const int32_t *restrict value_next, bool *restrict going) {
  going[0] = value_next[0] > 1;
}

// steps_next = add(steps_2, steps_next_constant)
static void steps_next_kernel(const int32_t *restrict steps_2, int32_t *restrict steps_next) {
  steps_next[0] = add_i32(steps_2[0], 1);
}

const int64_t collatz_workspace_bytes = 256;

void collatz(const int32_t *restrict n, int32_t *restrict steps, char *workspace) {
  bool *steps_loop_going = (bool *)workspace;
  steps_loop_starts_kernel(n, steps_loop_going);

  int32_t *value_states = (int32_t *)(workspace + 64);
  value_first_kernel(n, value_states);

  int32_t *steps_states = (int32_t *)(workspace + 128);
  steps_first_kernel(steps_states);

  bool *value_next_taken = (bool *)(workspace + 192);
  // steps_loop, steps = loop(steps_greater, n, steps_constant_2, body=<5 nodes>, trips=30, carried=2,
  //     scanned=0, reverse=False, conditional=True)
  int64_t step = 0;
  for (; step < 30 && *steps_loop_going; step++) {
    const int64_t now = step % 2;
    const int64_t next = (step + 1) % 2;
    value_next_equal_kernel(value_states + now, value_next_taken);
    // value_next = branch(value_next_equal, value, then=<1 node>, otherwise=<2 nodes>)
    if (*value_next_taken) {
      then_result_kernel(value_states + now, value_states + next);
    } else {
      otherwise_result_kernel(value_states + now, value_states + next);
    }
    going_kernel(value_states + next, steps_loop_going);
    steps_next_kernel(steps_states + now, steps_states + next);
  }

  value_first_kernel(steps_states + step % 2, steps);
}

#include "exactop.h"

// quotient = divide(a, b)
static void quotient_kernel(const int32_t *restrict a, const int32_t *restrict b,
    int32_t *restrict quotient) {
  for (int32_t i = 0; i < 70; i++) {
    quotient[i] = divide_i32(a[i], b[i]);
  }
}

// rest = remainder(a, b)
static void rest_kernel(const int32_t *restrict a, const int32_t *restrict b, int32_t *restrict rest) {
  for (int32_t i = 0; i < 70; i++) {
    rest[i] = remainder_i32(a[i], b[i]);
  }
}

void integer_division(const int32_t *restrict a, const int32_t *restrict b, int32_t *restrict quotient,
    int32_t *restrict rest) {
  quotient_kernel(a, b, quotient);

  rest_kernel(a, b, rest);
}

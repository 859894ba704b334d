#include "exactop.h"

// order = argsort(x, axis=0, descending=True, dtype='int64')
void column_argsort(const int32_t *restrict x, int64_t *restrict order) {
  for (int32_t i = 0; i < 3; i++) {
    for (int32_t first = 0; first < 40; first++) {
      int32_t hole = 39 - first;
      int32_t child = 2 * hole + 1;
      while (child < 40) {
        const int32_t sibling = minimum_i32(child + 1, 39);
        const int32_t position = (int32_t)order[3 * sibling + i];
        const uint32_t inverse = ~((uint32_t)x[3 * position + i] + 2147483648u);
        const int32_t position_2 = (int32_t)order[3 * child + i];
        const uint32_t inverse_2 = ~((uint32_t)x[3 * position_2 + i] + 2147483648u);
        if (inverse > inverse_2 || (inverse == inverse_2 && position_2 < position)) {
          child = sibling;
        }
        const int32_t position_3 = (int32_t)order[3 * child + i];
        const uint32_t inverse_3 = ~((uint32_t)x[3 * position_3 + i] + 2147483648u);
        const uint32_t inverse_4 = ~((uint32_t)x[i - 3 * first + 117] + 2147483648u);
        if (inverse_3 > inverse_4 || (inverse_3 == inverse_4 && first + position_3 >= 40)) {
          order[3 * hole + i] = order[3 * child + i];
          hole = child;
          child = 2 * child + 1;
        } else {
          child = 40;
        }
      }
      order[3 * hole + i] = (int64_t)(39 - first);
    }
    for (int32_t taken = 0; taken < 39; taken++) {
      const int32_t item = (int32_t)order[i - 3 * taken + 117];
      order[i - 3 * taken + 117] = order[i];
      int32_t hole = 0;
      int32_t child = 2 * hole + 1;
      while (child + taken < 39) {
        const int32_t sibling = minimum_i32(child + 1, 38 - taken);
        const int32_t position = (int32_t)order[3 * sibling + i];
        const uint32_t inverse = ~((uint32_t)x[3 * position + i] + 2147483648u);
        const int32_t position_2 = (int32_t)order[3 * child + i];
        const uint32_t inverse_2 = ~((uint32_t)x[3 * position_2 + i] + 2147483648u);
        if (inverse > inverse_2 || (inverse == inverse_2 && position_2 < position)) {
          child = sibling;
        }
        const int32_t position_3 = (int32_t)order[3 * child + i];
        const uint32_t inverse_3 = ~((uint32_t)x[3 * position_3 + i] + 2147483648u);
        const uint32_t inverse_4 = ~((uint32_t)x[3 * item + i] + 2147483648u);
        if (inverse_3 > inverse_4 || (inverse_3 == inverse_4 && item < position_3)) {
          order[3 * hole + i] = order[3 * child + i];
          hole = child;
          child = 2 * child + 1;
        } else {
          child = 39 - taken;
        }
      }
      order[3 * hole + i] = (int64_t)item;
    }
  }
}

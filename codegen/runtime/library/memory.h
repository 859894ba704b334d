// Moving vectors to and from memory. A `_part` helper takes lane l from array[at + l] for first <= l < last,
// and touches nothing else. `at` alone may lie outside the array.

//: boolx\d+
typedef uint8_t $t __attribute__((vector_size($BYTES)));

//: ((b?f|[iu]|u?int)\d+|e\dm\d\w*)x\d+
typedef $E $t __attribute__((vector_size($BYTES)));

//: load .*x\d+
HELPER $T load_$t(const $E *from) {
  typedef $T unaligned __attribute__((aligned(1), may_alias));
  return *(const unaligned *)from;
}

//: store [iu]64x8
HELPER void store_$t($E *to, $T value) {
#if defined __AVX2__ && !defined __AVX512F__  // as eight indices are. gcc would pass them through the stack
  store_$h(to, ($H){value[0], value[1], value[2], value[3]});
  store_$h(to + 4, ($H){value[4], value[5], value[6], value[7]});
#else
  typedef $T unaligned __attribute__((aligned(1), may_alias));
  *(unaligned *)to = value;
#endif
}

//: store .*x\d+
HELPER void store_$t($E *to, $T value) {
  typedef $T unaligned __attribute__((aligned(1), may_alias));
  *(unaligned *)to = value;
}

//: bits_below i64
HELPER uint64_t bits_below_i64(int64_t count) {
  const int64_t floored = count < 0 ? 0 : count, shift = floored > 64 ? 64 : floored;
  return ((uint64_t)1 << (shift >> 1) << (shift - (shift >> 1))) - 1;
}

//: bits_between i64
HELPER uint64_t bits_between_i64(int64_t first, int64_t last) { return bits_below_i64(last) & ~bits_below_i64(first); }

//: load_part .*x\d+
HELPER $T load_part_$t(const $E *array, int64_t at, int64_t first, int64_t last, $T fill) {
#if AVX512(loaddquqi${WIDTH}_mask)
  typedef char bytes __attribute__((vector_size($BYTES)));
  const void *from = (const void *)((uintptr_t)array + at * sizeof *array);
  const uint64_t mask = bits_between_i64(first * ($BITS / 8), last * ($BITS / 8));
  return ($T)__builtin_ia32_loaddquqi${WIDTH}_mask(from, (bytes)fill, mask);
#elif AVX2(maskloadd$x86) && $BITS >= 32 && ($WIDTH == 128 || $WIDTH == 256)
  if (first <= 0 && last >= $N) return load_$t(array + at);
  typedef int words __attribute__((vector_size($BYTES)));
  const void *from = (const void *)((uintptr_t)array + at * sizeof *array);
  const $M mask = lanes_between_$m(first, last);
  return ($T)(($M)__builtin_ia32_maskloadd$x86(from, (words)mask) | (($M)fill & ~mask));
#else
  if (first <= 0 && last >= $N) return load_$t(array + at);
  for (int64_t l = first < 0 ? 0 : first; l < last && l < $N; l++) fill[l] = array[at + l];
  return fill;
#endif
}

//: store_first .*x2
HELPER void store_first_$t($E *to, int64_t count, $T value) {
  if (count & 1) *to = value[0];
}

//: store_first .*x\d+
// Fewer lanes than all, in one store for each bit of their count. AVX2's masked store is slow on AMD.
HELPER void store_first_$t($E *to, int64_t count, $T value) {
  const union { $T whole; $H halves[2]; } both = {value};
  $H rest = both.halves[0];
  if (count & $N / 2) store_$h(to, rest), rest = both.halves[1];
  store_first_$h(to + (count & $N / 2), count, rest);
}

//: store_part .*x\d+
HELPER void store_part_$t($E *array, int64_t at, int64_t first, int64_t last, $T value) {
#if AVX512(storedquqi${WIDTH}_mask)
  typedef char bytes __attribute__((vector_size($BYTES)));
  void *to = (void *)((uintptr_t)array + at * sizeof *array);
  __builtin_ia32_storedquqi${WIDTH}_mask(to, (bytes)value, bits_between_i64(first * ($BITS / 8), last * ($BITS / 8)));
#else
  if (first <= 0 && last >= $N) store_$t(array + at, value);
  else if (first <= 0 && last > 0) store_first_$t(array + at, last, value);
  else for (int64_t l = first < 0 ? 0 : first; l < last && l < $N; l++) array[at + l] = value[l];
#endif
}

//: even_lanes [fiu]32x8
// On AVX2 a shuffle within each half, and then one of pairs, beat the general one that gcc picks.
HELPER $T even_lanes_$t($T low, $T high) {
  const f64x4 pairs = (f64x4)SHUFFLE($M, (f32x8)low, (f32x8)high, 0, 2, 9, 11, 4, 6, 13, 15);
  return ($T)SHUFFLE(i64x4, pairs, pairs, 0, 2, 1, 3);
}

//: even_lanes .*x\d+
// Of two vectors that overlap by one lane.
HELPER $T even_lanes_$t($T low, $T high) { return SHUFFLE($M, low, high, $EVEN); }

//: load_even .*x\d+
HELPER $T load_even_$t(const $E *from) { return even_lanes_$t(load_$t(from), load_$t(from + $N - 1)); }

//: load_even_part .*x\d+
HELPER $T load_even_part_$t(const $E *array, int64_t at, int64_t first, int64_t last, $T fill) {
  const $T low = load_part_$t(array, at, 2 * first, 2 * last - 1, fill);
  const $T high = load_part_$t(array, at + $N - 1, 2 * first - $N + 1, 2 * last - $N, fill);
  return even_lanes_$t(low, high);
}

//: load_strided_part .*x\d+
HELPER $T load_strided_part_$t(const $E *array, int64_t at, int64_t stride, int64_t first, int64_t last, $T fill) {
  UNROLLED for (int l = 0; l < $N; l++)
    if (first <= l && l < last) fill[l] = array[at + l * stride];
  return fill;
}

//: load_strided .*x\d+
HELPER $T load_strided_$t(const $E *from, int64_t stride) {
  if (stride == -1) return SHUFFLE($M, load_$t(from - ($N - 1)), ($T){0}, $REVERSED);
  return ($T){$STRIDED};
}

//: store_strided_part .*x\d+
HELPER void store_strided_part_$t($E *array, int64_t at, int64_t stride, int64_t first, int64_t last, $T value) {
  UNROLLED for (int l = 0; l < $N; l++)
    if (first <= l && l < last) array[at + l * stride] = value[l];
}

//: store_strided .*x\d+
HELPER void store_strided_$t($E *to, int64_t stride, $T value) { store_strided_part_$t(to, 0, stride, 0, $N, value); }

//: transpose [fiu]32x8
// AVX2 shuffles fast only within the halves of a vector. So each quarter is transposed, and two swap places.
HELPER void transpose_$t($T *tile) {
  UNROLLED for (int round = 0; round < 2; round++) {
    $T zipped[8];
    UNROLLED for (int pair = 0; pair < 4; pair++) {
      const $T upper = tile[pair + (pair & 2)], lower = tile[pair + (pair & 2) + 2];
      zipped[2 * pair] = SHUFFLE($M, upper, lower, 0, 8, 1, 9, 4, 12, 5, 13);
      zipped[2 * pair + 1] = SHUFFLE($M, upper, lower, 2, 10, 3, 11, 6, 14, 7, 15);
    }
    UNROLLED for (int row = 0; row < 8; row++) tile[row] = zipped[row];
  }
  UNROLLED for (int row = 0; row < 4; row++) {
    const $T upper = tile[row], lower = tile[row + 4];
    tile[row] = SHUFFLE($M, upper, lower, 0, 1, 2, 3, 8, 9, 10, 11);
    tile[row + 4] = SHUFFLE($M, upper, lower, 4, 5, 6, 7, 12, 13, 14, 15);
  }
}

//: transpose .*x\d+
// Each round interleaves the upper half of the rows with the lower.
HELPER void transpose_$t($T *tile) {
  UNROLLED for (int done = 1; done < $N; done *= 2) {
    $T zipped[$N];
    UNROLLED for (int row = 0; row < $N / 2; row++) {
      zipped[2 * row] = SHUFFLE($M, tile[row], tile[row + $N / 2], $ZIP_LOW);
      zipped[2 * row + 1] = SHUFFLE($M, tile[row], tile[row + $N / 2], $ZIP_HIGH);
    }
    UNROLLED for (int row = 0; row < $N; row++) tile[row] = zipped[row];
  }
}

//: load_transposed .*x\d+
// tile[column][row] = array[at + row * stride + column], and 0 past the given rows and columns.
HELPER void load_transposed_$t($T *tile, const $E *array, int64_t at, int64_t stride, int64_t rows, int columns) {
  UNROLLED for (int row = 0; row < $N; row++)
    tile[row] = row < rows ? load_part_$t(array, at + row * stride, 0, columns, ($T){0}) : ($T){0};
  transpose_$t(tile);
}

//: store_transposed .*x\d+
HELPER void store_transposed_$t($E *array, int64_t at, int64_t stride, int64_t rows, int columns, $T *tile) {
  UNROLLED for (int column = 0; column < $N; column++)
    if (column >= columns) tile[column] = ($T){0};
  transpose_$t(tile);
  UNROLLED for (int row = 0; row < $N; row++)
    if (row < rows) store_part_$t(array, at + row * stride, 0, columns, tile[row]);
}

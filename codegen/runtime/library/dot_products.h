// Dot products of 8-bit and 16-bit integers. `dot<k>(c, a, b)` adds a[t] * b[k * l + t] to c[l], for each t
// below k. All are exact. The instructions are in assembly, as gcc and clang name their builtins differently.

//: shared_word i32x\d+
HELPER $T shared_word_$t(const void *from) {
  typedef int32_t word __attribute__((may_alias, aligned(1)));
  return splat_$t(*(const word *)from);
}

//: held_words i32x\d+
// In a tile each vector of weights serves several sums, and gcc would load it again for each.
HELPER $T held_words_$t(const void *from) {
  $T words = load_$t(from);
#if $X86_INTEGERS && !defined __clang__
  __asm__("" : "+v"(words));
#endif
  return words;
}

//: pair_sums i32x\d+
// Of the products of each lane's two signed halves.
HELPER $T pair_sums_$t($T a, $T b) {
#if $X86_INTEGERS
  __asm__("vpmaddwd %2, %1, %0" : "=v"(a) : "v"(a), "v"(b));
  return a;
#elif $WIDTH == 128 && defined __SSE2__
  __asm__("pmaddwd %1, %0" : "+x"(a) : "x"(b));
  return a;
#else
  return add_$t((($T)(($U)a << 16) >> 16) * (($T)(($U)b << 16) >> 16), (a >> 16) * (b >> 16));
#endif
}

//: dot2_i16 i32x\d+
HELPER void ${name}_$t(void *c, const void *a, const void *b) {
  const $T pair = shared_word_$t(a), columns = held_words_$t(b);
  $T sums = load_$t(c);
#if $VNNI
  __asm__("${VEX}vpdpwssd %2, %1, %0" : "+$REGISTER"(sums) : "$REGISTER"(pair), "$REGISTER"(columns));
#else
  sums = add_$t(sums, pair_sums_$t(pair, columns));
#endif
  store_$t(c, sums);
}

//: dot4_u8_i8 i32x\d+
HELPER void ${name}_$t(void *c, const void *a, const void *b) {
  const $T four = shared_word_$t(a), columns = held_words_$t(b);
  $T sums = load_$t(c);
#if $VNNI
  __asm__("${VEX}vpdpbusd %2, %1, %0" : "+$REGISTER"(sums) : "$REGISTER"(four), "$REGISTER"(columns));
#else  // the even bytes and then the odd ones, widened where they lie
  typedef int16_t halves __attribute__((vector_size($BYTES)));
  typedef uint16_t unsigned_halves __attribute__((vector_size($BYTES)));
  const $T even = pair_sums_$t(four & 0x00ff00ff, ($T)((halves)((unsigned_halves)columns << 8) >> 8));
  const $T odd = pair_sums_$t(($T)((unsigned_halves)four >> 8), ($T)((halves)columns >> 8));
  sums = add_$t(sums, even + odd);
#endif
  store_$t(c, sums);
}

//: dot4_u8_i7 i32x\d+
// No element of b exceeds 64 in size. So two products add up to 32640 at most, and never saturate.
HELPER void ${name}_$t(void *c, const void *a, const void *b) {
#if $X86_INTEGERS && !($VNNI)
  $T pairs;
  __asm__("vpmaddubsw %2, %1, %0" : "=v"(pairs) : "v"(shared_word_$t(a)), "v"(held_words_$t(b)));
  store_$t(c, add_$t(load_$t(c), pair_sums_$t(pairs, splat_$t(0x00010001))));
#else
  dot4_u8_i8_$t(c, a, b);
#endif
}

//: dot4_i8 i32x4
HELPER void ${name}_$t(void *c, const void *a, const void *b) {
  const $T four = shared_word_$t(a), columns = held_words_$t(b);
  $T sums = load_$t(c);
#ifdef __ARM_FEATURE_DOTPROD
  __asm__("sdot %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(four), "w"(columns));
#else
  UNROLLED for (int up = 0; up < 32; up += 8)
    sums = add_$t(sums, (($T)(($U)four << up) >> 24) * (($T)(($U)columns << up) >> 24));
#endif
  store_$t(c, sums);
}

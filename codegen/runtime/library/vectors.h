// Arithmetic on vectors. What has no template of its own applies the scalar helper to each lane.

//: splat .*x\d+
HELPER $T splat_$t($E x) { return ($T){$COPIES}; }

//: low|high .*x\d+
// The halves of a vector that may be wider than the machine's.
HELPER $H ${name}_$t($T x) {
  enum { low, high };
  const union { $T whole; $H halves[2]; } both = {x};
  return both.halves[$name];
}

//: joined .*x\d+
HELPER $T joined_$t($H low, $H high) {
  const union { $H halves[2]; $T whole; } both = {{low, high}};
  return both.whole;
}

//: ramp i\d+x\d+
HELPER $T ramp_$t(int64_t start, int64_t step) { return ($T)(($U){$LANES} * ($UE)step + ($UE)start); }

//: lanes_between i\d+x\d+
HELPER $T lanes_between_$t(int64_t first, int64_t last) {
  const $T lanes = {$LANES};
  return (lanes >= ($E)(first < 0 ? 0 : first > $N ? $N : first)) & (lanes < ($E)(last < 0 ? 0 : last > $N ? $N : last));
}

//: select .*x\d+
HELPER $T select_$t($M mask, $T a, $T b) {
#if AVX512(blendmd_${WIDTH}_mask)  // gcc makes a mask register and one blend of this form alone
  EACH_LANE($N) b[l] = mask[l] ? a[l] : b[l];
  return b;
#else
  return ($T)((mask & ($M)a) | (~mask & ($M)b));
#endif
}

//: add|subtract|multiply [iu]\d+x\d+
HELPER $T ${name}_$t($T a, $T b) { return ($T)(($U)a $SIGN ($U)b); }

//: negative [iu]\d+x\d+
HELPER $T negative_$t($T x) { return ($T)(-($U)x); }

//: add f\d+x\d+
HELPER $T add_$t($T a, $T b) { return a + b; }

//: shift_left [iu]\d+x\d+
HELPER $T shift_left_$t($T a, $T b) { return select_$t(($U)b < $BITS, ($T)(($U)a << (($U)b & ($BITS - 1))), ($T){0}); }

//: shift_right u\d+x\d+
HELPER $T shift_right_$t($T a, $T b) { return select_$t(b < $BITS, a >> (b & ($BITS - 1)), ($T){0}); }

//: shift_right i\d+x\d+
HELPER $T shift_right_$t($T a, $T b) { return a >> ($T)minimum_$u(($U)b, splat_$u($BITS - 1)); }

//: abs f\d+x\d+
HELPER $T abs_$t($T x) { return ($T)(($U)x & ~($U)splat_$t(-0.0)); }

//: bits b?f\d+x\d+
HELPER $U bits_$t($T x) { return ($U)x; }

//: as_float u\d+x\d+
HELPER $FL as_float_$t($T x) { return ($FL)x; }

//: with_sign f\d+x\d+
HELPER $T with_sign_$t($T size, $T sign) { return ($T)(($U)size | (($U)sign & ($U)splat_$t(-0.0))); }

//: larger|smaller f32x16|f64x8
HELPER $T ${name}_$t($T a, $T b) {
#if AVX512($extreme${p}512_mask)
  return __builtin_ia32_$extreme${p}512_mask(a, b, a, -1, 4);
#else
  return joined_$t(${name}_$h(low_$t(a), low_$t(b)), ${name}_$h(high_$t(a), high_$t(b)));
#endif
}

//: larger|smaller f32x[48]|f64x[24]
HELPER $T ${name}_$t($T a, $T b) {
#if AVX2($extreme$p$x86)
  return __builtin_ia32_$extreme$p$x86(a, b);
#else
  return select_$t(a $SIGN b, a, b);
#endif
}

//: maximum f32x16|f64x8
HELPER $T maximum_$t($T a, $T b) {
#if AVX512(max${p}512_mask)
  return __builtin_ia32_max${p}512_mask(a, b, a, __builtin_ia32_cmp${p}512_mask(a, a, 7, -1, 4), 4);
#else
  return select_$t(a != a, a, larger_$t(a, b));
#endif
}

//: maximum f\d+x\d+
HELPER $T maximum_$t($T a, $T b) { return select_$t(a != a, a, larger_$t(a, b)); }

//: minimum f\d+x\d+
HELPER $T minimum_$t($T a, $T b) { return select_$t(a != a, a, smaller_$t(a, b)); }

//: relu f\d+x\d+
HELPER $T relu_$t($T x) { return larger_$t(($T){0}, x); }

//: ranks_above f\d+x\d+
HELPER $M ranks_above_$t($T a, $T b) { return ~(a <= b) & (b == b); }

//: ranks_below f\d+x\d+
HELPER $M ranks_below_$t($T a, $T b) { return ~(a >= b) & (b == b); }

//: ranks_with f\d+x\d+
HELPER $M ranks_with_$t($T a, $T b) { return (a == b) | ((a != a) & (b != b)); }

//: ranks_above|ranks_below|ranks_with [iu]\d+x\d+
HELPER $M ${name}_$t($T a, $T b) { return a $SIGN b; }

//: sort_key f\d+x\d+
HELPER $U sort_key_$t($T x) {
  const $U zero = ($U)splat_$t(-0.0), bits = ($U)x;
  return select_$u(x != x, ~($U){0}, select_$u(($M)x < 0, -bits, bits | zero));
}

//: held f\d+x\d+
// In a tile of sums each operand serves several, and gcc would load it again for each.
HELPER $T held_$t($T x) {
#if !defined __clang__ && ($WIDTH == 512 ? AVX512(vfmadd${p}512_mask) : $WIDTH >= 128 && AVX2(vfmadd$p$x86))
  __asm__("" : "+v"(x));
#endif
  return x;
}

//: fma f\d+x\d+
HELPER $T fma_$t($T a, $T b, $T c) { return fused_$t(held_$t(a), held_$t(b), c); }

//: axpy f\d+x\d+
// a * x + y, rounded once.
HELPER $T axpy_$t($E a, $T x, $T y) { return fused_$t(splat_$t(a), held_$t(x), y); }

//: fused f32x16|f64x8
HELPER $T fused_$t($T a, $T b, $T c) {
#if AVX512(vfmadd${p}512_mask)
  return __builtin_ia32_vfmadd${p}512_mask(a, b, c, -1, 4);
#else
  EACH_LANE($N) c[l] = fma_$e(a[l], b[l], c[l]);
  return c;
#endif
}

//: fused f\d+x\d+
HELPER $T fused_$t($T a, $T b, $T c) {
#if AVX2(vfmadd$p$x86) && ($WIDTH == 128 || $WIDTH == 256)
  return __builtin_ia32_vfmadd$p$x86(a, b, c);
#else
  EACH_LANE($N) c[l] = fma_$e(a[l], b[l], c[l]);
  return c;
#endif
}

//: floor|ceil|trunc|rint f32x16|f64x8
HELPER $T ${name}_$t($T x) {
#if AVX512(rndscale${p}_mask)
  enum { rint_mode = 8, floor_mode, ceil_mode, trunc_mode };
  return __builtin_ia32_rndscale${p}_mask(x, ${name}_mode, x, -1, 4);
#else
  return joined_$t(${name}_$h(low_$t(x)), ${name}_$h(high_$t(x)));
#endif
}

//: floor|ceil|trunc|rint f\d+x\d+
HELPER $T ${name}_$t($T x) {
  enum { rint_mode = 8, floor_mode, ceil_mode, trunc_mode };
#if AVX2(round$p$x86) && ($WIDTH == 128 || $WIDTH == 256)
  return __builtin_ia32_round$p$x86(x, ${name}_mode);
#else
  EACH_LANE($N) x[l] = ${name}_$e(x[l]);
  return x;
#endif
}

//: round f\d+x\d+
HELPER $T round_$t($T x) {
  const $T just_under_half = ($T)(($U)splat_$t(0.5) - 1);
  return trunc_$t(x + with_sign_$t(just_under_half, x));
}

//: fold_\w+ [fiu]\d+
HELPER $T ${name}_$t($T x) { return x; }

//: fold_\w+ .*x\d+
HELPER $E ${name}_$t($T x) {
  const union { $T whole; $H halves[2]; } both = {x};
  return ${name}_$h(${op}_$h(both.halves[0], both.halves[1]));
}

//: boolx\d+_from i\d+x\d+
HELPER $R ${name}_$t($T mask) {
#if AVX512(pmovdb512_mask) && $BITS == 32 && $N == 16
  typedef char bytes __attribute__((vector_size(16)));
  return ($R)__builtin_ia32_pmovdb512_mask(mask, (bytes){0}, -1) & 1;
#elif AVX2(packssdw128) && $BITS == 32 && $N == 8  // gcc would narrow lane by lane
  const union { $T whole; $H halves[2]; } both = {mask};
  const __auto_type words = __builtin_ia32_packssdw128(both.halves[0], both.halves[1]);
  const union { __typeof__(__builtin_ia32_packsswb128(words, words)) whole; $R low; } bytes = {
    __builtin_ia32_packsswb128(words, words)};
  return bytes.low & 1;
#elif AVX2(movmskpd256) && $BITS == 64 && $N == 4  // the product moves bit l to byte l
  return ($R)(__builtin_ia32_movmskpd256(($FL)mask) * 0x204081) & 1;
#else
  return __builtin_convertvector(mask, $R) & 1;
#endif
}

//: f32x\d+_from f16x(8|16)
HELPER $R ${name}_$t($T x) {
  typedef short halves __attribute__((vector_size($BYTES)));
  $R result = {0};
#if AVX512(vcvtph2ps512_mask) && $N == 16
  result = __builtin_ia32_vcvtph2ps512_mask((halves)x, result, -1, 4);
#elif AVX2(vcvtph2ps256) && $N == 8
  result = __builtin_ia32_vcvtph2ps256((halves)x);
#else
  EACH_LANE($N) result[l] = f32_from_f16((f16)((halves)x)[l]);
#endif
  return result;
}

//: f16x\d+_from f32x(8|16)
HELPER $R ${name}_$t($T x) {
  typedef short halves __attribute__((vector_size(2 * $N)));
  halves result = {0};
#if AVX512(vcvtps2ph512_mask) && $N == 16
  result = __builtin_ia32_vcvtps2ph512_mask(x, 0, result, -1);
#elif AVX2(vcvtps2ph256) && $N == 8
  result = __builtin_ia32_vcvtps2ph256(x, 0);
#else
  EACH_LANE($N) result[l] = (short)f16_from_f32(x[l]);
#endif
  return ($R)result;
}

//: f32x\d+_from bf16x\d+
HELPER $R ${name}_$t($T x) { return ($R)(u32x${N}_from_$u(($U)x) << 16); }

//: i16x(8|16)_from [iu]8x\d+
HELPER $R ${name}_$t($T x) {
#ifdef __AVX2__  // gcc would widen each half by itself
  $R result;
  __asm__("vpmov${EXTEND}bw %1, %0" : "=v"(result) : "vm"(x));
  return result;
#else
  return __builtin_convertvector(x, $R);
#endif
}

//: [fi]32x8_from i16x8
HELPER $R ${name}_$t($T x) {
#ifdef __AVX2__
  i32x8 wide;
  __asm__("vpmovsxwd %1, %0" : "=v"(wide) : "vm"(x));
  return __builtin_convertvector(wide, $R);
#else
  return __builtin_convertvector(x, $R);
#endif
}

//: i32x\d+_from f32x\d+
HELPER $R ${name}_$t($T x) {
  const $M is_large = x >= 0x1p31f, fits = (x > -0x1p31f) & ~is_large;
  const $R inside = __builtin_convertvector(($T)(($M)x & fits), $R);
  return inside | (is_large & INT32_MAX) | ((x <= -0x1p31f) & INT32_MIN);
}

//: [iu]8x4_from [iu]32x4
HELPER $R ${name}_$t($T x) { return ($R)((i32x4)SHUFFLE(i8x16, (u8x16)x, (u8x16)x, $LOW_BYTES))[0]; }

//: (f|[iu])32x[48]_from [iu]8x[48]
HELPER $R ${name}_$t($T x) {
#ifdef __AVX2__
  i32x$N wide;
  __asm__("vpmov${EXTEND}bd %1, %0" : "=v"(wide) : "vm"((int${WIDTH}_t)x));
  return __builtin_convertvector(wide, $R);
#else
  return __builtin_convertvector(__builtin_convertvector(__builtin_convertvector(x, i16x$N), i32x$N), $R);
#endif
}

//: [iu]8x8_from [iu]32x8
HELPER $R ${name}_$t($T x) {
#if defined __AVX2__ && !defined __AVX512VL__  // gcc would narrow lane by lane
  const u8x32 bytes = (u8x32)x;
  const i32x8 words = (i32x8)SHUFFLE(i8x32, bytes, bytes, $LOW_BYTES);
  return ($R)((i64x4)SHUFFLE(i32x8, words, words, 0, 4, 0, 4, 0, 4, 0, 4))[0];
#else
  return __builtin_convertvector(x, $R);
#endif
}

//: [iu](8|16)x\d+_from f32x\d+|f64x\d+
HELPER $R ${name}_$t($T x) {
  if ($RMIN) x = larger_$t(x, ($T){0}) + smaller_$t(x, ($T){0});  // NaN gives 0
  x = smaller_$t(larger_$t(x, splat_$t($RMIN)), splat_$t($RMAX));
  return ${name}_i32x$N(__builtin_convertvector(x, i32x$N));
}

//: (f|[iu])32x\d+_from [iu]8x\d+
HELPER $R ${name}_$t($T x) {  // gcc widens lane by lane, unless it is by one step at a time
#if AVX2(pmov${extend}bd256) && $N == 8
  typedef char bytes __attribute__((vector_size(16)));
  return __builtin_convertvector(__builtin_ia32_pmov${extend}bd256((bytes)(u64x2){(uint64_t)x}), $R);
#else
  typedef int16_t wider __attribute__((vector_size(2 * $N)));
  typedef int32_t widest __attribute__((vector_size(4 * $N)));
  return __builtin_convertvector(__builtin_convertvector(__builtin_convertvector(x, wider), widest), $R);
#endif
}

//: [iu]\d+x\d+_from [iu]\d+x\d+
HELPER $R ${name}_$t($T x) { return __builtin_convertvector(x, $R); }

//: f(32|64)x\d+_from (f32|f64|[iu]\d+)x\d+
HELPER $R ${name}_$t($T x) { return __builtin_convertvector(x, $R); }

//: \w+_from .*x\d+
HELPER $R ${name}_$t($T x) {
  $R result = {0};
  EACH_LANE($N) result[l] = ${re}_from_$e(x[l]);
  return result;
}

//: maximum|minimum|larger|smaller|multiply|divide|remainder|fmod|pow|atan2|and|or|wrap_index .*x\d+
HELPER $T ${name}_$t($T a, $T b) {
  EACH_LANE($N) a[l] = ${name}_$e(a[l], b[l]);
  return a;
}

//: \w+ .*x\d+
HELPER $T ${name}_$t($T x) {
  EACH_LANE($N) x[l] = ${name}_$e(x[l]);
  return x;
}

// Helpers on single values, for C and CUDA alike.

//: b?f16
typedef uint16_t $t;  // stored as bits, and worked on as float

//: bits f32|f64
HELPER $U bits_$t($T x) { union { $T value; $U bits; } both = {x}; return both.bits; }

//: with_bits f32|f64
HELPER $T with_bits_$t($U x) { union { $U bits; $T value; } both = {x}; return both.value; }

//: bits b?f16
HELPER $U bits_$t($T x) { return x; }

//: as_float u16
HELPER $T as_float_$t($T x) { return x; }  // either 16-bit type

//: as_float u32|u64
HELPER $FL as_float_$t($T x) { return with_bits_$fl(x); }

//: exp|expm1|log|log1p|log2|log10|sqrt|cbrt|erf|a?(sin|cos|tan)h?|floor|ceil|trunc|rint|round f32|f64
HELPER $T ${name}_$t($T x) { return MATH($name$f)(x); }

//: pow|fmod|atan2 f32|f64
HELPER $T ${name}_$t($T a, $T b) { return MATH($name$f)(a, b); }

//: fma|fused f32|f64
HELPER $T ${name}_$t($T a, $T b, $T c) { return MATH(fma$f)(a, b, c); }

//: abs f32|f64
HELPER $T abs_$t($T x) { return MATH(fabs$f)(x); }

//: sigmoid f32|f64
HELPER $T sigmoid_$t($T x) {
  const $T small = exp_$t(-abs_$t(x));  // exp(-x) itself would overflow while the result is still above 0
  return (x < 0 ? small : 1) / (1 + small);
}

//: remainder f32|f64
HELPER $T remainder_$t($T a, $T b) {
  const $T rest = fmod_$t(a, b);
  return rest == 0 ? MATH(copysign$f)(($T)0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

//: add|multiply f32|f64
HELPER $T ${name}_$t($T a, $T b) { return a $SIGN b; }

//: maximum|minimum f32|f64
HELPER $T ${name}_$t($T a, $T b) { return a $SIGN b || a != a ? a : b; }

//: larger|maximum|smaller|minimum [fiu]\d+
HELPER $T ${name}_$t($T a, $T b) { return a $SIGN b ? a : b; }

//: relu [fi]\d+
HELPER $T relu_$t($T x) { return x < 0 ? 0 : x; }

//: ranks_above f32|f64
HELPER bool ranks_above_$t($T a, $T b) { return !(a <= b) && b == b; }  // NaN beats every number

//: ranks_below f32|f64
HELPER bool ranks_below_$t($T a, $T b) { return !(a >= b) && b == b; }  // NaN beats every number

//: ranks_with f32|f64
HELPER bool ranks_with_$t($T a, $T b) { return a == b || (a != a && b != b); }

//: ranks_above|ranks_below|ranks_with [iu]\d+
HELPER bool ${name}_$t($T a, $T b) { return a $SIGN b; }

//: sort_key f32|f64
// Keys rise as values do. Both zeros have one key, and so have all NaNs, which is the greatest.
HELPER $U sort_key_$t($T x) {
  const $U zero = ($U)1 << ($BITS - 1), negative = 0 - (bits_$t(x) >> ($BITS - 1));
  return (zero + (((bits_$t(x) & (zero - 1)) ^ negative) - negative)) | (0 - ($U)(x != x));
}

//: wrapped [iu]\d+
HELPER $T wrapped_$t($W x) { return ($T)x; }

//: add|subtract|multiply [iu]\d+
HELPER $T ${name}_$t($T a, $T b) { return wrapped_$t(($W)a $SIGN ($W)b); }

//: negative [iu]\d+
HELPER $T negative_$t($T x) { return ($T)(0 - ($W)x); }

//: not [iu]\d+
HELPER $T not_$t($T x) { return ($T)~x; }

//: and|or [iu]\d+
HELPER $T ${name}_$t($T a, $T b) { return a $SIGN b; }

//: abs i\d+
HELPER $T abs_$t($T x) { return x < 0 ? negative_$t(x) : x; }

//: divide i\d+
HELPER $T divide_$t($T a, $T b) { return b == 0 ? 0 : b == -1 ? negative_$t(a) : ($T)(a / b); }

//: divide u\d+
HELPER $T divide_$t($T a, $T b) { return b == 0 ? 0 : ($T)(a / b); }

//: fmod i\d+
HELPER $T fmod_$t($T a, $T b) { return b == 0 || b == -1 ? 0 : ($T)(a % b); }

//: fmod|remainder u\d+
HELPER $T ${name}_$t($T a, $T b) { return b == 0 ? 0 : ($T)(a % b); }

//: remainder i\d+
HELPER $T remainder_$t($T a, $T b) {
  const $T rest = fmod_$t(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? ($T)(rest + b) : rest;
}

//: pow u\d+
HELPER $T pow_$t($T base, $T exponent) {
  $T power = 1;
  for (; exponent; exponent >>= 1, base = multiply_$t(base, base))
    if (exponent & 1) power = multiply_$t(power, base);
  return power;
}

//: pow i\d+
HELPER $T pow_$t($T base, $T exponent) {
  return exponent < 0 && base != 1 && base != -1 ? 0 : ($T)pow_$u(($U)base, ($U)exponent);
}

//: shift_left [iu]\d+
HELPER $T shift_left_$t($T a, $T b) { return ($U)b < $BITS ? ($T)(($W)a << b) : 0; }

//: shift_right u\d+
HELPER $T shift_right_$t($T a, $T b) { return b < $BITS ? ($T)(a >> b) : 0; }

//: shift_right i\d+
HELPER $T shift_right_$t($T a, $T b) { return ($T)(a >> (($U)b < $BITS ? b : $BITS - 1)); }

//: popcount [iu]\d+
// Adds neighbouring fields: of 1 bit, of 2, of 4, and then all the bytes at once.
HELPER $T popcount_$t($T x) {
  const $W ones = ~($W)0, pairs = ($U)x - (($U)x >> 1 & ones / 3);
  const $W nibbles = (pairs & ones / 5) + (pairs >> 2 & ones / 5);
  return ($T)(((nibbles + (nibbles >> 4)) & ones / 17) * (ones / 255) >> (8 * sizeof ones - 8));
}

//: clz [iu]\d+
HELPER $T clz_$t($T x) {
  $U filled = ($U)x;
  UNROLLED for (int step = 1; step < $BITS; step *= 2) filled |= filled >> step;
  return ($T)($BITS - popcount_$u(filled));
}

//: wrap_index i64
// A negative index counts from the end. One that is out of range gives 0, and its check reports it.
HELPER $T wrap_index_$t($T at, $T length) { return at < -length || at >= length ? 0 : at < 0 ? at + length : at; }

//: [iu]\d+_from f32|f64
HELPER $R ${name}_$t($T x) { return x != x ? 0 : x <= ($T)$RMIN ? $RMIN : x >= ($T)$RMAX ? $RMAX : ($R)x; }

//: f32_from bf16
HELPER float f32_from_bf16(bf16 x) { return with_bits_f32((uint32_t)x << 16); }

//: bf16_from f32
HELPER bf16 bf16_from_f32(float x) {
  const uint32_t bits = bits_f32(x);
  return (bf16)((x != x ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

//: f32_from f16
HELPER float f32_from_f16(f16 x) {
#if defined __F16C__ && defined __FLT16_MAX__ && !defined __CUDACC__
  __extension__ union { f16 bits; _Float16 value; } both = {x};
  return (float)both.value;
#else
  const uint32_t size = (uint32_t)(x & 0x7fff) << 13, normal = size + (112u << 23);
  const uint32_t subnormal = bits_f32(with_bits_f32(normal + (1u << 23)) - 6.103515625e-5f);
  const uint32_t bits = size >= 31u << 23 ? size | 0x7f800000 : size < 1u << 23 ? subnormal : normal;
  return with_bits_f32(bits | (uint32_t)(x & 0x8000) << 16);
#endif
}

//: f16_from f32
HELPER f16 f16_from_f32(float x) {
  const uint32_t size = bits_f32(x) & 0x7fffffff;
  const uint32_t subnormal = bits_f32(with_bits_f32(size) + 0.5f) - bits_f32(0.5f);  // the sum rounds it
  const uint32_t normal = (size - (112u << 23) + 0xfff + (size >> 13 & 1)) >> 13;
  const uint32_t finite = size < 113u << 23 ? subnormal : normal < 0x7c00 ? normal : 0x7c00;
  return (f16)((size > 0x7f800000 ? 0x7e00 : finite) | (bits_f32(x) >> 16 & 0x8000));
}

//: to_odd f64
// Rounds to the float with an odd last bit, if it must round. Rounding that again is as good as once.
HELPER float to_odd_f64(double x) {
  const float near = (float)x;
  if ((double)near == x || x != x || bits_f32(near) & 1) return near;
  return with_bits_f32(abs_f64((double)near) > abs_f64(x) ? bits_f32(near) - 1 : bits_f32(near) + 1);
}

//: b?f16_from [iu]64
HELPER $R ${name}_$t($T x) { return ${name}_f32(to_odd_$t(x)); }

//: b?f16_from [fiu]\d+
HELPER $R ${name}_$t($T x) { return ${name}_f32(to_odd_f64((double)x)); }

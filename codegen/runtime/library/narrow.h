// The narrow types. One value takes a byte: a float as its bit pattern, and an integer as any other would.
// DECODER, ENCODER and WIDENER come from conversions.py.

//: e\dm\d(fn|fnu|fnuz)?
typedef uint8_t $t;  // stored as bits, and worked on as float

//: decode e\dm\d\w*
$DECODER

//: e\dm\d\w*_from f32(x\d+)?
$ENCODER

//: f32_from e\dm\d\w*
HELPER float f32_from_$t($T x) { return decode_$t(x); }

//: f32x\d+_from e\dm\d\w*
$WIDENER

//: bits e\dm\d\w*
HELPER $U bits_$t($T x) { return ($U)x; }

//: as_float u8(x\d+)?
HELPER $T as_float_$t($T x) { return x; }  // any narrow type

//: low_bits int[24]
HELPER $T low_bits_$t(uint32_t word) { return ($T)((int32_t)(word << $SPARE_BITS) >> $SPARE_BITS); }

//: low_bits uint[24]|e2m1fn
HELPER $T low_bits_$t(uint32_t word) { return ($T)(word & $CODE_MASK); }

//: u?int[24]_from i32
HELPER $R ${name}_$t($T x) { return low_bits_$r((uint32_t)x); }

//: u?int[24]x\d+_from i32x\d+
HELPER $R ${name}_$t($T x) { return ($R)low_bytes_$u(($U)(($R_WORDS)(($U)x << $R_SPARE_BITS) >> $R_SPARE_BITS)); }

//: i32x\d+_from u?int[24]x\d+
HELPER $R ${name}_$t($T x) { return ${name}_$m(($M)x); }

//: shorts u8x\d+
// Each byte, with its top bit copied upward.
HELPER u16x$N shorts_$t($T x) {
  typedef char bytes __attribute__((vector_size(16), unused));
#if AVX2(pmovsxbw128) && $N == 8
  return (u16x8)__builtin_ia32_pmovsxbw128((bytes)(u64x2){(uint64_t)x});
#elif AVX2(pmovsxbw256) && $N == 16
  return (u16x16)__builtin_ia32_pmovsxbw256((bytes)x);
#else
  return __builtin_convertvector(($M)x, u16x$N);
#endif
}

//: low_bytes u32x\d+
HELPER u8x$N low_bytes_$t($T x) {  // gcc narrows lane by lane, unless it is by one step at a time
  return __builtin_convertvector(__builtin_convertvector(x, u16x$N), u8x$N);
}

//: to_odd [iu]64
HELPER float to_odd_$t($T x) {
  const bool exact = abs_f64((double)x) < 9007199254740992.0 || !(x & 0x7ff);
  return to_odd_f64((double)(exact ? x : (x & ~($T)0x7ff) | 0x800));
}

//: to_odd [iu]32
HELPER float to_odd_$t($T x) { return to_odd_f64((double)x); }

//: to_odd .*x\d+
HELPER f32x$N to_odd_$t($T x) {
  f32x$N result = {0};
  EACH_LANE($N) result[l] = to_odd_$e(x[l]);
  return result;
}

//: pack (u?int4|e2m1fn)(x\d+)?
HELPER $U pack_$t($T first, $T second) { return ($U)((($U)first & 15) | ($U)second << 4); }

//: pack u?int2(x\d+)?
HELPER $U pack_$t($T a, $T b, $T c, $T d) {
  return ($U)((($U)a & 3) | (($U)b & 3) << 2 | (($U)c & 3) << 4 | ($U)d << 6);
}

//: unpack u?int[24]|e2m1fn
// An element of an array in which $PER_BYTE share a byte, the first in the low bits.
HELPER $T unpack_$t(const uint8_t *array, uint64_t at) {
  return low_bits_$t(array[at / $PER_BYTE] >> at % $PER_BYTE * $CODE_BITS);
}

//: spread (u?int[24]|e2m1fn)x\d+
// Gives each lane the word that holds its element.
HELPER u32x$N spread_$t(const uint8_t *from) {
  uint32_t word[($PACKED_BYTES + 3) / 4] = {0};
  __builtin_memcpy(word, from, $PACKED_BYTES);
  return (u32x$N){$WORDS};
}

//: unpack int[24]x\d+
// $N elements from $PACKED_BYTES bytes. Each goes to the top of its lane, and comes down with its sign.
HELPER i32x$N unpack_$t(const uint8_t *from) {
  return (i32x$N)(spread_$t(from) << ($SPARE_BITS - (u32x$N){$PLACES})) >> $SPARE_BITS;
}

//: unpack uint[24]x\d+
// $N elements from $PACKED_BYTES bytes.
HELPER i32x$N unpack_$t(const uint8_t *from) { return (i32x$N)(spread_$t(from) >> (u32x$N){$PLACES} & $CODE_MASK); }

//: unpack e2m1fnx\d+
// $N elements from $PACKED_BYTES bytes.
HELPER f32x$N unpack_$t(const uint8_t *from) {
  const u32x$N code = spread_$t(from) >> (u32x$N){$PLACES};
#if AVX2(permvarsf256) && $N == 8  // one shuffle looks up the three bits of each size
  const f32x8 size = __builtin_ia32_permvarsf256((f32x8){$SIZES}, (i32x8)code);
  return as_float_u32x8(bits_f32x8(size) | (code << $SPARE_BITS & 0x80000000));
#else
  return decode_$t(code);
#endif
}

//: load_packed .*x\d+
// For CUDA: one aligned access to memory, and `to` is in registers.
HELPER void load_packed_$t($E *to, const uint8_t *from) {
  struct __align__($PACKED_BYTES < 16 ? $PACKED_BYTES : 16) words { $PACKED_WORD word[($PACKED_BYTES + 3) / 4]; };
  const words all = *(const words *)from;
#pragma unroll
  for (int l = 0; l < $N; l++) to[l] = low_bits_$e(all.word[l * $CODE_BITS / 32] >> l * $CODE_BITS % 32);
}

// Helpers for CUDA. Each is defined for every argument.
#include <stdint.h>

#define EXPORT extern "C"
#define HELPER static __device__ __forceinline__
#define MATH(name) name
#define UNROLLED
#ifndef LAUNCH
#define LAUNCH(kernel, grid, block, ...) kernel<<<grid, block>>>(__VA_ARGS__)
#endif
#ifndef NAN
#define NAN __builtin_nanf("")
#define INFINITY __builtin_inff()
#endif

//: is_set
// For the entry: one bool on the GPU, once the launches so far have ended.
#ifdef __CUDACC_RTC__
#define is_set(flag) (*(flag))
#else
static inline bool is_set(const bool *flag) {
  bool value = false;
  cudaMemcpy(&value, flag, 1, cudaMemcpyDeviceToHost);
  return value;
}
#endif

//: (bool|b?f\d+|[iu]\d+|u?int\d|e\dm\d\w*)x\d+
typedef struct __align__($BYTES < 16 ? $BYTES : 16) { $E lane[$N]; } $t;

//: load .*x\d+
// One access to memory, whose address must be aligned, and `to` is in registers.
HELPER void load_$t($E *to, const $E *from) {
  const $T all = *(const $T *)from;
#pragma unroll
  for (int l = 0; l < $N; l++) to[l] = all.lane[l];
}

//: load_if .*x\d+
HELPER void load_if_$t($E *to, bool inside, const $E *array, int64_t at, $E fill) {
#pragma unroll
  for (int l = 0; l < $N; l++) to[l] = fill;
  if (inside) load_$t(to, array + at);
}

//: store .*x\d+
HELPER void store_$t($E *to, const $E *from) {
  $T all;
#pragma unroll
  for (int l = 0; l < $N; l++) all.lane[l] = from[l];
  *($T *)to = all;
}

//: exchange bool|[fiu]\d+
// The value of the thread whose place in the warp differs in one bit. All 32 must call it together.
HELPER $T exchange_$t($T x, int bit) { return ($T)__shfl_xor_sync(0xffffffffu, x, 1 << bit); }

//: scaled_exp f32
// exp(x) 2^shift, to about 1 ULP. CUDA's expf may be 3 off, which leaves too little for what is built on it.
HELPER float scaled_exp_f32(float x, int shift) {
  const float a = x < -104 ? -104 : x > 90 ? 90 : x, rounded = fmaf(a, 1.442695f, 12582912.0f);
  const float n = rounded - 12582912.0f, r = fmaf(n, 1.9046542e-9f, fmaf(n, -0.6931472f, a));
  float series = fmaf(r, 1.9899326e-4f, 1.3933687e-3f);
  series = fmaf(r, fmaf(r, fmaf(r, fmaf(r, series, 8.333298e-3f), 4.1666463e-2f), 0.16666667f), 0.5f);
  const int power = (int16_t)__float_as_int(rounded) + shift, half = power >> 1;
  const float first = __uint_as_float((half + 127u) << 23), second = __uint_as_float((power - half + 127u) << 23);
  return (1 + fmaf(r * r, series, r)) * first * second;
}

//: f32_from f16
HELPER float f32_from_f16(f16 x) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x));
  return wide;
}

//: f16_from f32
HELPER f16 f16_from_f32(float x) {
  f16 narrow;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow) : "f"(x));
  return narrow;
}

//: bf16_from f32
HELPER bf16 bf16_from_f32(float x) {
#if __CUDA_ARCH__ >= 800
  bf16 narrow;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(narrow) : "f"(x));
  return narrow;
#else
  const uint32_t bits = __float_as_uint(x);
  return (bf16)((x != x ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16);
#endif
}

//: exp_roughly f32
// The hardware's power of two. Its error grows with |x|, and it gives 0 in place of a subnormal.
HELPER float exp_roughly_f32(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x * 1.442695f));
  return power;
}

//: accurate_exp f32
HELPER float accurate_exp_f32(float x) { return scaled_exp_f32(x, 0); }

//: sigmoid f32
HELPER float sigmoid_f32(float x) {
  const float small = scaled_exp_f32(-fabsf(x), 0);
  return (x < 0 ? small : 1) / (1 + small);
}

//: cosh f32
HELPER float cosh_f32(float x) {
  const float half = scaled_exp_f32(fabsf(x), -1);
  return half + 0.25f / half;
}

//: sinh f32
// Below 1 the difference would cancel, and CUDA's sinhf is a polynomial.
HELPER float sinh_f32(float x) {
  const float half = scaled_exp_f32(fabsf(x), -1);
  return fabsf(x) < 1 ? sinhf(x) : copysignf(half - 0.25f / half, x);
}

//: atanh f32
// CUDA's atanhf takes this quotient approximately.
HELPER float atanh_f32(float x) { return copysignf(0.5f * log1pf(2 * fabsf(x) / (1 - fabsf(x))), x); }

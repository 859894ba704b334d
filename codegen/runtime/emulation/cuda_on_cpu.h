// CUDA for an ordinary C++ compiler. This comes before the unchanged .cu text, and is parsed for every build,
// so it includes only C's headers.
#pragma once
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "device.h"

// Flattening puts each access of a helper into the kernel, where it has a line of the user's text.
#define __global__ __attribute__((flatten, noinline))
#define __device__
#define __host__
#define __constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __restrict__  // or a load could move across a barrier
#define __align__(bytes) __attribute__((aligned(bytes)))
// One block runs at a time. The tag marks the symbol as shared, and the alignment leaves a gap after it.
#define __shared__ static __attribute__((used, abi_tag("shared"), aligned(65536)))

// Constant as each thread sees them, which keeps them free of checks.
extern "C" const uint3 threadIdx, blockIdx, blockDim, gridDim;
constexpr int warpSize = 32;

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  constexpr dim3(uint3 size) : x(size.x), y(size.y), z(size.z) {}
  constexpr operator uint3() const { return {x, y, z}; }
};

#define __EMULATOR_UNCHECKED __attribute__((no_sanitize("thread", "undefined")))
#define LAUNCH(kernel, grid, block, ...) \
  __emulator::launch(#kernel, dim3(grid), dim3(block), [=]() __EMULATOR_UNCHECKED { kernel(__VA_ARGS__); })

namespace __emulator {

template <class Body> __EMULATOR_UNCHECKED void call(void *body) { (*(Body *)body)(); }
template <class Body> void launch(const char *kernel, dim3 grid, dim3 block, Body body) {
  run_grid(kernel, grid, block, call<Body>, &body);
}

struct AnyPointer {
  void *address;
  template <class T> operator T *() const { return (T *)address; }
};

template <class T> struct Same { using Type = T; };
template <class T> struct IfFloat {};
template <> struct IfFloat<float> : Same<float> {};

template <class To, class From> inline To bits_as(From from) {
  union { uint64_t zero; From from; To to; } bits = {0};
  bits.from = from;
  return bits.to;
}

template <class T> inline T shuffle(int site, Shuffle how, unsigned mask, T value, int lane, int width = 32) {
  static_assert(sizeof(T) <= 8, "a shuffle moves at most 8 bytes");
  return bits_as<T>(shuffle_bits(site, how, mask, bits_as<uint64_t>(value), lane, width));
}

}  // namespace __emulator

// __COUNTER__ tells one call in the text from another.
#define __syncthreads() ((void)__emulator::barrier(__COUNTER__, false))
#define __syncthreads_count(predicate) __emulator::barrier(__COUNTER__, predicate)
#define __syncthreads_or(predicate) (__emulator::barrier(__COUNTER__, predicate) != 0)
#define __syncthreads_and(predicate) (__emulator::barrier(__COUNTER__, !(predicate)) == 0)
#define __shfl_sync(...) __emulator::shuffle(__COUNTER__, __emulator::FROM_LANE, __VA_ARGS__)
#define __shfl_up_sync(...) __emulator::shuffle(__COUNTER__, __emulator::FROM_BELOW, __VA_ARGS__)
#define __shfl_down_sync(...) __emulator::shuffle(__COUNTER__, __emulator::FROM_ABOVE, __VA_ARGS__)
#define __shfl_xor_sync(...) __emulator::shuffle(__COUNTER__, __emulator::FROM_XOR, __VA_ARGS__)
#define __ballot_sync(mask, predicate) __emulator::ballot(__COUNTER__, mask, predicate)
#define __any_sync(mask, predicate) (__emulator::ballot(__COUNTER__, mask, predicate) != 0)
#define __all_sync(mask, predicate) (__emulator::ballot(__COUNTER__, mask, !(predicate)) == 0)
inline void __syncwarp(unsigned mask = ~0u) { __emulator::sync_warp(mask); }
inline void __threadfence() { __emulator::fence(); }

#define __EMULATOR_ATOMIC(name, reads, result, ...)                                             \
  template <class T> inline T name(T *address, typename __emulator::Same<T>::Type value __VA_ARGS__) { \
    T old = __emulator::bits_as<T>(__emulator::atomic_load(address, sizeof(T), reads));          \
    __emulator::atomic_store(address, sizeof(T), __emulator::bits_as<uint64_t>(T(result)));      \
    return old;                                                                                 \
  }
__EMULATOR_ATOMIC(atomicAdd, true, old + value)
__EMULATOR_ATOMIC(atomicSub, true, old - value)
__EMULATOR_ATOMIC(atomicMin, true, value < old ? value : old)
__EMULATOR_ATOMIC(atomicMax, true, value > old ? value : old)
__EMULATOR_ATOMIC(atomicAnd, true, old & value)
__EMULATOR_ATOMIC(atomicOr, true, old | value)
__EMULATOR_ATOMIC(atomicXor, true, old ^ value)
__EMULATOR_ATOMIC(atomicInc, true, old >= value ? 0 : old + 1)
__EMULATOR_ATOMIC(atomicDec, true, old == 0 || old > value ? value : old - 1)
__EMULATOR_ATOMIC(atomicExch, false, value)
__EMULATOR_ATOMIC(atomicCAS, true, old == value ? swap : old, , typename __emulator::Same<T>::Type swap)

#define __EMULATOR_VECTORS(name, T)                                          \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                         \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }                 \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
__EMULATOR_VECTORS(float, float)
__EMULATOR_VECTORS(double, double)
__EMULATOR_VECTORS(int, int)
__EMULATOR_VECTORS(uint, unsigned)
__EMULATOR_VECTORS(uchar, unsigned char)

template <class T> inline T __ldg(const T *address) { return *address; }

inline int __float_as_int(float x) { return __emulator::bits_as<int>(x); }
inline unsigned __float_as_uint(float x) { return __emulator::bits_as<unsigned>(x); }
inline float __int_as_float(int x) { return __emulator::bits_as<float>(x); }
inline float __uint_as_float(unsigned x) { return __emulator::bits_as<float>(x); }
inline long long __double_as_longlong(double x) { return __emulator::bits_as<long long>(x); }
inline double __longlong_as_double(long long x) { return __emulator::bits_as<double>(x); }

inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t(a) * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return (unsigned __int128)a * b >> 64;
}

// CUDA overloads these, so that a float stays a float.
#define __EMULATOR_OVERLOAD(name) \
  template <class T, class = typename __emulator::IfFloat<T>::Type> inline T name(T x) { return name##f(x); }
__EMULATOR_OVERLOAD(exp) __EMULATOR_OVERLOAD(log) __EMULATOR_OVERLOAD(sqrt) __EMULATOR_OVERLOAD(fabs)
__EMULATOR_OVERLOAD(sin) __EMULATOR_OVERLOAD(cos) __EMULATOR_OVERLOAD(tanh) __EMULATOR_OVERLOAD(erf)
__EMULATOR_OVERLOAD(floor) __EMULATOR_OVERLOAD(ceil) __EMULATOR_OVERLOAD(rint) __EMULATOR_OVERLOAD(trunc)
template <class T> inline T abs(T x) { return x <= 0 ? 0 - x : x; }
inline long long llabs(long long x) { return abs(x); }
template <class A, class B> inline auto min(A a, B b) -> decltype(a + b) { return b < a || a != a ? b : a; }
template <class A, class B> inline auto max(A a, B b) -> decltype(a + b) { return b > a || a != a ? b : a; }

// The GPU's fast and rounded-to-nearest forms, here as the host's ordinary ones.
#define __expf expf
#define __logf logf
#define __sinf sinf
#define __cosf cosf
#define __powf powf
#define __fmaf_rn fmaf
#define __fsqrt_rn sqrtf
#define rsqrtf(x) (1.0f / sqrtf(x))
#define rsqrt(x) (1.0 / sqrt(x))
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fsub_rn(float a, float b) { return a - b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdiv_rn(float a, float b) { return a / b; }
inline float __fdividef(float a, float b) { return a / b; }

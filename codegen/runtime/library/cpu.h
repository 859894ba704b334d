// Helpers for C. Each is defined for every argument, and has a portable form beside any x86 one.
#include <stdbool.h>
#include <stdint.h>

#pragma GCC diagnostic ignored "-Wpsabi"  // vectors cross no call that is not inlined
#define HELPER static inline __attribute__((always_inline, unused))
#define MATH(name) __builtin_##name
#ifndef NAN
#define NAN __builtin_nanf("")
#define INFINITY __builtin_inff()
#endif

#ifdef __clang__
#define EACH_LANE(n) _Pragma("unroll") for (int l = 0; l < n; l++)
#define SHUFFLE(mask_type, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define EACH_LANE(n) _Pragma("omp simd") for (int l = 0; l < n; l++)
#define SHUFFLE(mask_type, a, b, ...) __builtin_shuffle(a, b, (mask_type){__VA_ARGS__})
#endif
#define UNROLLED _Pragma("GCC unroll 16")

#if defined __has_builtin && defined __AVX2__ && defined __FMA__ && defined __F16C__
#define AVX2(name) __has_builtin(__builtin_ia32_##name)
#else
#define AVX2(name) 0
#endif
#if defined __AVX512BW__ && defined __AVX512VL__
#define AVX512(name) AVX2(name)
#else
#define AVX512(name) 0
#endif

//: thread_number
#ifdef _OPENMP
int omp_get_thread_num(void);
HELPER int64_t thread_number(void) { return omp_get_thread_num(); }
#else
HELPER int64_t thread_number(void) { return 0; }
#endif

//: prefetch
// Into the second-level cache. The address may lie past the array, so it is formed as a number.
#define prefetch(array, at) __builtin_prefetch((const void *)((uintptr_t)(array) + (at) * sizeof *(array)), 0, 2)

//: wrapped i\d+
// The barrier keeps gcc from vectorizing a loop of several such totals, which version 12 gets wrong.
HELPER $T wrapped_$t($W x) {
  $T result = ($T)x;
#ifndef __clang__
  __asm__("" : "+r"(result));
#endif
  return result;
}

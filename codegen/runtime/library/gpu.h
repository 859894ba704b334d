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

//: (bool|b?f\d+|[iu]\d+)x\d+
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

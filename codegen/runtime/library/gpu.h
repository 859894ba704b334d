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

// What a CUDA text calls in the checker, and the one function that the checker calls in the text.
#pragma once
#include <stdint.h>

struct uint3 { unsigned x, y, z; };

namespace __emulator {

enum Shuffle { FROM_LANE, FROM_BELOW, FROM_ABOVE, FROM_XOR };

__attribute__((externally_visible)) void enter(void **buffers);  // calls the text's entry
void run_grid(const char *kernel, uint3 grid, uint3 block, void (*body)(void *), void *closure);

// A fault is placed by the address of its call, so two calls must not become one.
#if __has_attribute(nomerge)
#define __EMULATOR_CALL __attribute__((nomerge))
#else
#define __EMULATOR_CALL
#endif

__EMULATOR_CALL int barrier(int site, bool predicate);  // gives the number of threads whose predicate holds
__EMULATOR_CALL uint64_t shuffle_bits(int site, Shuffle how, unsigned mask, uint64_t bits, int lane, int width);
__EMULATOR_CALL unsigned ballot(int site, unsigned mask, bool predicate);
__EMULATOR_CALL void sync_warp(unsigned mask);
void fence();

// No other thread runs between these two.
__EMULATOR_CALL uint64_t atomic_load(void *address, unsigned size, bool reads);
void atomic_store(void *address, unsigned size, uint64_t bits);

}  // namespace __emulator

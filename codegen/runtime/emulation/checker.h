// What the checker's parts share. They are compiled as one file, without instrumentation and without C++'s
// library: threads.cpp runs the threads, memory.cpp judges their accesses, and process.cpp talks to Python.
#pragma once
#include <setjmp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "device.h"

extern "C" {
extern uint3 threadIdx, blockIdx, blockDim, gridDim;
extern char __executable_start[], __data_start[];
}

namespace __emulator {

constexpr int MAX_THREADS = 1024, LANES = 32;
constexpr size_t STACK_BYTES = 576 << 10;  // CUDA allows a thread 512 KiB of local memory

// A place in the executable, in units of 4 bytes. A call instruction is at least that long.
using Code = uint32_t;
#define CALLER Code(((char *)__builtin_return_address(0) - 1 - __executable_start) >> 2)

// The clock ticks at each event that orders accesses: a block's start, a barrier, a __syncwarp, a fence.
using Time = uint32_t;

enum State { READY, AT_BARRIER, AT_SHUFFLE, AT_VOTE, AT_SYNCWARP, EXITED };

struct Thread {
  jmp_buf context;
  char *stack;
  int index;
  uint3 id;
  State state;
  int site, source;  // which call it waits in, and the lane that its shuffle reads
  unsigned mask;
  Code code;
  uint64_t value, result;
  Time fenced;
  Time synced[LANES];  // what each lane of its warp did before this time, it has seen
};

extern Thread *current;  // null outside kernels
extern const char *kernel_name;

// One access, as the shadow memory keeps it. Time 0 stands for none.
struct Access {
  Time time;
  uint32_t thread : 10, code : 22;
};

// How far an earlier access is from the current thread. All but ORDERED can happen at the same time.
enum Distance { ORDERED, OTHER_LANE, OTHER_WARP, OTHER_BLOCK };

enum Kind { INPUT, OUTPUT, CONSTANT, WORKSPACE, FAULT, SHARED, VARIABLE };  // the first five are Python's too

#define FORMATS(at) __attribute__((format(printf, at, at + 1)))
struct Text { char chars[256]; };
Text format(const char *pattern, ...) FORMATS(1);
Text line(Code code);  // a mark that Python turns into a line of the text
Text who(int thread, Time time);
Text who();

// One fault often hides the one that caused it: a read finds nothing as it raced with a write, and they raced as
// a thread skipped a barrier. So `suspect` only holds a report back, and a graver one may replace it. `settle`
// ends the process with that report if it is at least so grave. `fail` ends it with that report, or else this one.
enum Gravity { NOTHING, UNSET, RACE, DIVERGENCE };
extern Gravity suspected;
void suspect(Gravity gravity, const char *fault, const char *pattern, ...) FORMATS(3);
void settle(Gravity least);
[[noreturn]] void fail(const char *fault, const char *pattern, ...) FORMATS(2);
void *zeroed(size_t bytes);

void add_region(Kind kind, const char *name, char *start, size_t size, size_t item_size);
void note_global_atomic();

}  // namespace __emulator

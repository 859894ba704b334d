// Stands between a kernel and OpenMP: the linker's --wrap sends the start of each parallel region here.
//
// OpenMP's workers are shared with other libraries, and keep whatever floating-point mode they were last given.
// Here each one does its share in the standard mode, and then gets its own back.
#include <stdarg.h>

#include "float_mode.h"

#define HIDDEN __attribute__((visibility("hidden")))

// Whether the calling thread's workers were lost in a fork. The loader sets it.
int (*__exactop_lost_workers)(void);

#ifdef __clang__  // LLVM's runtime, which starts new workers after a fork by itself

typedef void Body(int32_t *, int32_t *, ...);
void __real___kmpc_fork_call(void *place, int32_t count, Body *body, ...);
int __kmp_invoke_microtask(Body *body, int thread, int member, int count, void **arguments, void **frame);

static void share(int32_t *thread, int32_t *member, Body *body, intptr_t count, void **arguments) {
  const Mode own = enter_standard_mode();
  void *frame;
  __kmp_invoke_microtask(body, *thread, *member, (int)count, arguments, &frame);
  restore_mode(own);
}

HIDDEN void __wrap___kmpc_fork_call(void *place, int32_t count, Body *body, ...) {
  void *arguments[count + 1];
  va_list given;
  va_start(given, body);
  for (int32_t at = 0; at < count; at++) arguments[at] = va_arg(given, void *);
  va_end(given);
  __real___kmpc_fork_call(place, 3, (Body *)share, body, (intptr_t)count, arguments);
}

#else  // GNU's runtime, which would wait for the lost workers for ever

typedef void Body(void *);
typedef struct {
  void *reductions;  // GOMP_parallel_reductions looks for these at the start of the data
  Body *body;
  void *data;
} Region;

static void share(void *given) {
  const Region *region = given;
  const Mode own = enter_standard_mode();
  region->body(region->data);
  restore_mode(own);
}

#define BARE(...) __VA_ARGS__
#define WRAP(Result, name, reductions, parameters, arguments)                                  \
  Result __real_##name(Body *body, void *data, unsigned threads, BARE parameters);             \
  HIDDEN Result __wrap_##name(Body *body, void *data, unsigned threads, BARE parameters) {     \
    Region region = {reductions, body, data};                                                  \
    const int alone = __exactop_lost_workers && __exactop_lost_workers();                      \
    return __real_##name(share, &region, alone ? 1 : threads, BARE arguments);                 \
  }
#define WRAP_CHUNKED_LOOP(name) \
  WRAP(void, name, 0, (long start, long end, long step, long chunk, unsigned flags), (start, end, step, chunk, flags))
#define WRAP_LOOP(name) WRAP(void, name, 0, (long start, long end, long step, unsigned flags), (start, end, step, flags))

WRAP(void, GOMP_parallel, 0, (unsigned flags), (flags))
// Our own texts call only that one. An edit may call these.
WRAP(void, GOMP_parallel_sections, 0, (unsigned count, unsigned flags), (count, flags))
WRAP(unsigned, GOMP_parallel_reductions, *(void **)data, (unsigned flags), (flags))
WRAP_CHUNKED_LOOP(GOMP_parallel_loop_static)
WRAP_CHUNKED_LOOP(GOMP_parallel_loop_dynamic)
WRAP_CHUNKED_LOOP(GOMP_parallel_loop_guided)
WRAP_CHUNKED_LOOP(GOMP_parallel_loop_nonmonotonic_dynamic)
WRAP_CHUNKED_LOOP(GOMP_parallel_loop_nonmonotonic_guided)
WRAP_LOOP(GOMP_parallel_loop_runtime)
WRAP_LOOP(GOMP_parallel_loop_nonmonotonic_runtime)
WRAP_LOOP(GOMP_parallel_loop_maybe_nonmonotonic_runtime)

#endif

// Runs a grid: one block at a time, each thread a fiber, each warp all the way to the block's next barrier.
// It also knows which accesses are ordered, so the order in which it runs threads hides no race.
#include <sys/mman.h>
#include <ucontext.h>

#include "checker.h"

uint3 threadIdx, blockIdx, blockDim, gridDim;

namespace __emulator {

Thread *current;
const char *kernel_name = "";

struct Block {
  Time start;
  Time released;  // what it did before this time, it has published by a fence and then an atomic
};

static Thread threads[MAX_THREADS];
static int thread_count;
static jmp_buf scheduler;
static void (*kernel_body)(void *), *kernel_closure;

static Time now, launch_start, block_start, barrier_time, warp_time[MAX_THREADS / LANES];
static Block *blocks;  // those of this launch so far
static size_t block_count;
static bool acquired;  // whether this block has made an atomic access to global memory
static size_t fruitless;  // polls since this block last changed a value atomically or worked on global memory

static Time tick() {
  if (++now == 0) fail("limit", "the checker can follow 2^32 blocks and barriers in one call, and no more");
  return now;
}

static size_t block_at(Time time) {
  size_t low = 0, high = block_count;
  while (high - low > 1) {
    size_t middle = (low + high) / 2;
    (blocks[middle].start <= time ? low : high) = middle;
  }
  return low;
}

static uint3 position(size_t index, uint3 size) {
  return {unsigned(index % size.x), unsigned(index / size.x % size.y), unsigned(index / size.x / size.y)};
}

static Text coordinates(size_t index, uint3 size) {
  uint3 at = position(index, size);
  return size.y * size.z == 1 ? format("%u", at.x) : format("(%u, %u, %u)", at.x, at.y, at.z);
}

Text who(int thread, Time time) {
  return format("thread %s of block %s", coordinates(thread, blockDim).chars,
                coordinates(block_at(time), gridDim).chars);
}

Text who() { return who(current->index, now); }

// Shared memory is new in each block, so there an earlier block's access is no access at all.
static inline Distance distance(Access earlier, bool shared) {
  if (earlier.time < block_start) {
    if (shared || earlier.time < launch_start) return ORDERED;
    return acquired && earlier.time < blocks[block_at(earlier.time)].released ? ORDERED : OTHER_BLOCK;
  }
  if (earlier.time < barrier_time || earlier.thread == current->index) return ORDERED;
  int warp = earlier.thread / LANES;
  if (warp != current->index / LANES) return OTHER_WARP;
  bool seen = earlier.time < warp_time[warp] || earlier.time < current->synced[earlier.thread % LANES];
  return seen ? ORDERED : OTHER_LANE;
}

void fence() { current->fenced = tick(); }

void note_global_atomic() {
  Block &block = blocks[block_count - 1];
  if (current->fenced > block.released) block.released = current->fenced;
  acquired = true;
}

// Fibers. ucontext starts one, and _longjmp switches between them, as it makes no system call.

static uint64_t wait(State state, int site, Code code) {
  Thread *self = current;
  self->state = state, self->site = site, self->code = code;
  if (!_setjmp(self->context)) _longjmp(scheduler, 1);
  return current->result;
}

static void fiber() {
  for (;;) {
    wait(EXITED, -1, 0);
    kernel_body(kernel_closure);
  }
}

static void create(Thread &thread, int index) {
  const size_t guard = 64 << 10;
  char *space = (char *)mmap(0, guard + STACK_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (space == MAP_FAILED || mprotect(space + guard, STACK_BYTES, PROT_READ | PROT_WRITE))
    fail("limit", "there is no memory for the threads' stacks");
  thread.stack = space + guard, thread.index = index;
  static ucontext_t start;
  getcontext(&start);
  start.uc_stack.ss_sp = thread.stack;
  start.uc_stack.ss_size = STACK_BYTES - 8192 - index % 128 * 192;  // so that stacks do not share cache sets
  makecontext(&start, fiber, 0);
  current = &thread;
  if (!_setjmp(scheduler)) setcontext(&start);
  current = nullptr;
}

static void resume(Thread &thread) {
  current = &thread, threadIdx = thread.id;
  if (!_setjmp(scheduler)) _longjmp(thread.context, 1);
  current = nullptr;
}

// What threads call.

static const char *call_name(State state) {
  const char *names[] = {"", "__syncthreads", "a shuffle", "a vote", "__syncwarp"};
  return names[state];
}

static const char *divergence(State state) {
  return state == AT_SHUFFLE ? "divergent shuffle" : state == AT_VOTE ? "divergent vote" : "divergent barrier";
}

static uint64_t wait_for_warp(State state, int site, Code code, unsigned mask, uint64_t value) {
  if (!(mask >> current->index % LANES & 1))
    fail(divergence(state), "%s calls %s at %s with the mask 0x%08x, which leaves its own lane out", who().chars,
         call_name(state), line(code).chars, mask);
  current->mask = mask, current->value = value;
  return wait(state, site, code);
}

int barrier(int site, bool predicate) {
  current->value = predicate;
  return wait(AT_BARRIER, site, CALLER);
}

unsigned ballot(int site, unsigned mask, bool predicate) {
  return wait_for_warp(AT_VOTE, site, CALLER, mask, predicate);
}

void sync_warp(unsigned mask) { wait_for_warp(AT_SYNCWARP, -1, CALLER, mask, 0); }

uint64_t shuffle_bits(int site, Shuffle how, unsigned mask, uint64_t bits, int lane, int width) {
  if (width < 1 || width > LANES || width & (width - 1))
    fail("illegal shuffle", "%s gives the width %d at %s, but it must be a power of two up to 32", who().chars,
         width, line(CALLER).chars);
  int own = current->index % LANES, first = own & -width, step = lane & (LANES - 1);
  int sources[] = {first + (step & (width - 1)), own - step, own + step, own ^ step}, source = sources[how];
  bool outside = source >= first + width || (how == FROM_BELOW && source < first);
  current->source = outside ? own : source;
  return wait_for_warp(AT_SHUFFLE, site, CALLER, mask, bits);
}

// Scheduling.

static Text whereabouts(const Thread &thread) {
  Text name = who(thread.index, now);
  if (thread.state == EXITED) return format("%s has left the kernel", name.chars);
  Text mask = thread.state == AT_BARRIER ? Text{} : format(" with the mask 0x%08x", thread.mask);
  return format("%s waits in %s at %s%s", name.chars, call_name(thread.state), line(thread.code).chars, mask.chars);
}

static void diverged(const Thread &waiting, const Thread &other) {
  const char *rule = waiting.state == AT_BARRIER ? "All threads of a block must reach the same barrier"
                                                 : "All lanes in a mask must make the same call with that mask";
  suspect(DIVERGENCE, divergence(waiting.state), "%s, but %s. %s", whereabouts(waiting).chars,
          whereabouts(other).chars, rule);
  settle(DIVERGENCE);
}

#define EACH_LANE(lane, lanes) \
  for (unsigned rest = lanes, lane; rest && (lane = __builtin_ctz(rest), true); rest &= rest - 1)

static void order_lanes(Thread *warp, unsigned group, unsigned present) {
  Time time = tick(), joined[LANES] = {};
  if (group == present) {
    warp_time[warp->index / LANES] = time;
    return;
  }
  EACH_LANE(lane, group) {
    for (int other = 0; other < LANES; other++)
      if (warp[lane].synced[other] > joined[other]) joined[other] = warp[lane].synced[other];
    joined[lane] = time;
  }
  EACH_LANE(lane, group) memcpy(warp[lane].synced, joined, sizeof joined);
}

// Completes the call that `first` waits in, or else gives a lane that it still waits for.
static const Thread *complete(Thread *warp, unsigned present, const Thread &first) {
  State state = first.state;
  unsigned group = first.mask & present, votes = 0;
  EACH_LANE(lane, group) {
    const Thread &other = warp[lane];
    if (state == AT_SYNCWARP && other.state == EXITED) group &= ~(1u << lane);
    else if (other.state != state || other.site != first.site || other.mask != first.mask) return &other;
    votes |= unsigned(other.value & 1) << lane;
  }
  if (state == AT_SYNCWARP) order_lanes(warp, group, present);
  EACH_LANE(lane, group) {
    Thread &thread = warp[lane];
    if (state == AT_SHUFFLE && !(group >> thread.source & 1))
      fail(divergence(state), "%s reads lane %d at %s, but that lane %s", who(thread.index, now).chars, thread.source,
           line(thread.code).chars, present >> thread.source & 1 ? "is not in the mask" : "is past the block's end");
    thread.result = state == AT_SHUFFLE ? warp[thread.source].value : votes;
    thread.state = READY;
  }
  return nullptr;
}

// Gives whether a lane has only paused, so that the warp needs another turn.
static bool run_warp(Thread *warp, int lanes) {
  unsigned present = ~0u >> (LANES - lanes);
  for (bool moved = true; moved;) {
    bool paused = false;
    EACH_LANE(lane, present) {
      if (warp[lane].state == READY) resume(warp[lane]);
      paused |= warp[lane].state == READY;
    }
    const Thread *stuck = nullptr, *awaited = nullptr;
    moved = false;
    EACH_LANE(lane, present) {
      if (warp[lane].state < AT_SHUFFLE || warp[lane].state == EXITED) continue;
      const Thread *missing = complete(warp, present, warp[lane]);
      if (!missing) moved = true;
      else if (!stuck) stuck = &warp[lane], awaited = missing;
    }
    if (paused) return true;
    if (stuck && !moved) diverged(*stuck, *awaited);
  }
  return false;
}

static void run_block() {
  int result = 0;
  do {
    for (int at = 0; at < thread_count; at++) threads[at].state = READY, threads[at].result = result;
    for (bool paused = true; paused;) {
      paused = false;
      for (int at = 0; at < thread_count; at += LANES)
        paused |= run_warp(threads + at, thread_count - at < LANES ? thread_count - at : LANES);
    }
    result = 0;
    for (int at = 0; at < thread_count; at++) {
      const Thread &first = threads[0], &other = threads[at];
      if (other.site != first.site) first.state == EXITED ? diverged(other, first) : diverged(first, other);
      result += other.value;
    }
    settle(RACE);
    barrier_time = tick();
  } while (threads[0].state != EXITED);
}

void run_grid(const char *kernel, uint3 grid, uint3 block, void (*body)(void *), void *closure) {
  kernel_name = kernel, kernel_body = body, kernel_closure = closure;
  gridDim = grid, blockDim = block;
  thread_count = block.x * block.y * block.z;
  for (int at = 0; at < thread_count; at++) {
    if (!threads[at].stack) create(threads[at], at);
    threads[at].id = position(at, block);
  }
  size_t total = size_t(grid.x) * grid.y * grid.z;
  if (total >> 31) fail("limit", "the checker can follow 2^31 blocks, and the grid has %zu", total);
  blocks = (Block *)zeroed(total * sizeof(Block));
  launch_start = tick();
  for (block_count = 1; block_count <= total; block_count++) {
    blockIdx = position(block_count - 1, grid);
    blocks[block_count - 1].start = block_start = barrier_time = tick();
    acquired = false, fruitless = 0;
    run_block();
  }
  settle(UNSET);
  free(blocks);
}

}  // namespace __emulator

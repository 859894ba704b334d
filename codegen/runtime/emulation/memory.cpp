// Judges each access of a kernel. The text is compiled for ThreadSanitizer and UBSan, but linked with the hooks
// at the end of this file in place of their libraries. This file comes after threads.cpp, and uses its clock.
#include "checker.h"

namespace __emulator {

constexpr size_t PAGE_BYTES = 4096, MAX_SHARED_BYTES = 48 << 10;

enum Action { READ, WRITE, ATOMIC };
static const char *const verbs[] = {"reads", "writes", "atomically updates"};

// The shadow of a page. A cell stands for 2^shift bytes, and is split when a narrower access comes.
// It keeps the last write, two reads and two atomics; each of the three is allocated when first needed.
struct Page {
  int shift;
  Access *cells[3];
};
constexpr int KEPT[] = {2, 1, 2};

struct Region {
  char *start;
  size_t size, item_size;
  Kind kind;
  const char *name;
  Page *pages;
  Time used;  // when a launch last counted this shared array
  Region *next;
};

static Region *regions, *recent[1024];  // `recent` is the region that each place in the code last touched

void add_region(Kind kind, const char *name, char *start, size_t size, size_t item_size) {
  Page *pages = (Page *)zeroed((size / PAGE_BYTES + 1) * sizeof(Page));
  Region *region = (Region *)zeroed(sizeof(Region));
  *region = {start, size, item_size, kind, name, pages, 0, regions};
  regions = region;
}

static inline bool holds(const Region *region, const char *address, size_t size) {
  size_t offset = address - region->start;
  return offset < region->size && size <= region->size - offset;
}

static size_t gap(const Region *region, const char *address) {
  if (address < region->start) return region->start - address;
  return address < region->start + region->size ? 0 : address - (region->start + region->size) + 1;
}

static Region *nearest(const char *address) {
  Region *best = regions;
  for (Region *region = regions; region; region = region->next)
    if (gap(region, address) < gap(best, address)) best = region;
  return best;
}

static Text place(const Region *region, const char *address) {
  long offset = address - region->start, item = region->item_size;
  long index = (offset < 0 ? offset - item + 1 : offset) / item;
  return format("%s %ld of %s", item == 1 ? "byte" : "element", index, region->name);
}

static bool on_stack(const char *address) { return size_t(address - current->stack) < STACK_BYTES; }

[[noreturn]] static void out_of_bounds(const char *address, size_t size, Action action, Code code) {
  const Region *region = nearest(address);
  if (gap(region, address) > (region->kind < SHARED ? size_t(1) << 35 : size_t(1) << 20))
    fail("out of bounds", "%s %s an address that is near no tensor or array at %s", who().chars, verbs[action],
         line(code).chars);
  fail("out of bounds", "%s %s %zu bytes from %s at %s, but that has %zu %s", who().chars, verbs[action], size,
       place(region, address).chars, line(code).chars, region->size / region->item_size,
       region->item_size == 1 ? "bytes" : "elements");
}

__attribute__((cold)) static void race(const Region *region, const char *address, Action action, Code code,
                                       Action earlier_action, Access earlier) {
  if (suspected >= RACE) return;
  const char *advice[] = {"", "No __syncwarp or __syncthreads lies between them",
                          "No __syncthreads lies between them", "Nothing orders two blocks of one launch"};
  bool shared = region->kind == SHARED;
  suspect(RACE, shared ? "race on shared memory" : "race on global memory",
          "%s %s %s at %s, and %s %s it at %s. %s", who().chars, verbs[action], place(region, address).chars,
          line(code).chars, who(earlier.thread, earlier.time).chars, verbs[earlier_action],
          line(earlier.code).chars, advice[distance(earlier, shared)]);
}

__attribute__((cold)) static void unset(const Region *region, const char *address, Action action, Code code) {
  if (suspected) return;
  bool shared = region->kind == SHARED;
  suspect(UNSET, shared ? "unset shared memory" : "unset global memory",
          "%s %s %s at %s, which no thread%s has written", who().chars, verbs[action],
          place(region, address).chars, line(code).chars, shared ? " of its block" : "");
}

static void count_shared(Region *region, Code code) {
  region->used = now;
  size_t total = 0;
  for (Region *other = regions; other; other = other->next)
    if (other->used >= launch_start) total += other->size;
  if (total > MAX_SHARED_BYTES)
    fail("too much shared memory", "with %s at %s, a block uses %zu bytes, but CUDA allows %zu in static arrays",
         region->name, line(code).chars, total, MAX_SHARED_BYTES);
}

static Access *new_cells(int shift, int action) {
  return (Access *)zeroed((PAGE_BYTES >> shift) * KEPT[action] * sizeof(Access));
}

static void split_cells(Page &page, int shift) {
  for (int action = READ; action <= ATOMIC; action++) {
    Access *old = page.cells[action];
    if (!old) continue;
    Access *cells = page.cells[action] = new_cells(shift, action);
    size_t kept = KEPT[action];
    for (size_t at = 0; at < (PAGE_BYTES >> shift) * kept; at++)
      cells[at] = old[(at / kept >> (page.shift - shift)) * kept + at % kept];
    free(old);
  }
  page.shift = shift;
}

// Judges and records an access that lies within one page. `needs_value` is whether it uses what was there.
template <Action action>
static inline void judge(Region *region, size_t offset, size_t size, Code code, bool needs_value) {
  Page &page = region->pages[offset / PAGE_BYTES];
  int shift = __builtin_ctzl(offset | size | 16);
  if (!page.cells[action]) {
    if (!page.cells[READ] && !page.cells[WRITE] && !page.cells[ATOMIC]) page.shift = shift;
    page.cells[action] = new_cells(page.shift, action);
  }
  if (shift < page.shift) split_cells(page, shift);

  bool shared = region->kind == SHARED;
  Access access = {now, unsigned(current->index), code};
  for (size_t end = offset + size; offset < end; offset += size_t(1) << page.shift) {
    size_t cell = offset % PAGE_BYTES >> page.shift;
    bool set = !needs_value || region->kind == VARIABLE;
#pragma GCC unroll 3
    for (int other = READ; other <= ATOMIC; other++) {
      if (!page.cells[other] || (other == READ && action == READ)) continue;
      for (int at = 0; at < KEPT[other]; at++) {
        Access earlier = page.cells[other][cell * KEPT[other] + at];
        if ((other != action || action == WRITE) && distance(earlier, shared))
          race(region, region->start + offset, action, code, Action(other), earlier);
        set |= other != READ && earlier.time >= (shared ? block_start : 1);
      }
    }
    if (!set) unset(region, region->start + offset, action, code);
    // Beside the latest access, keep the one that is farthest from it: whatever races with an access that
    // is dropped races with one of those two.
    Access *kept = page.cells[action] + cell * KEPT[action];
    if (KEPT[action] == 2 && distance(kept[0], shared) > distance(kept[1], shared)) kept[1] = kept[0];
    kept[0] = access;
  }
}

template <Action action>
static inline void touch(const char *address, size_t size, Code code, bool needs_value = action == READ) {
  if (!current || on_stack(address) || !size) return;
  Region *&region = recent[code % 1024];
  if (!region || !holds(region, address, size)) {
    if (action == READ && address >= __executable_start && address < __data_start) return;  // a literal
    region = nearest(address);
    if (!holds(region, address, size)) out_of_bounds(address, size, action, code);
  }
  if (region->kind != SHARED) fruitless = 0;
  if (region->kind == INPUT || region->kind == CONSTANT) {
    if (action == READ) return;
    fail("write to read-only memory", "%s %s %s at %s", who().chars, verbs[action], place(region, address).chars,
         line(code).chars);
  }
  if (region->kind == FAULT) return;  // any thread may report a fault
  if (region->kind == SHARED && region->used < launch_start) count_shared(region, code);
  if (action == ATOMIC && region->kind != SHARED) note_global_atomic();
  for (size_t offset = address - region->start, part; size; offset += part, size -= part) {
    part = PAGE_BYTES - offset % PAGE_BYTES < size ? PAGE_BYTES - offset % PAGE_BYTES : size;
    judge<action>(region, offset, part, code, needs_value);
  }
}

[[noreturn]] static void misaligned(const char *address, size_t alignment, Code code) {
  Text where = on_stack(address) ? format("a local array") : place(nearest(address), address);
  fail("misaligned access", "%s needs an address that is a multiple of %zu at %s, but %s is %zu bytes past one",
       who().chars, alignment, line(code).chars, where.chars, uintptr_t(address) % alignment);
}

// An atomic or a volatile read may be a poll, in a loop that waits for another thread. So now and then the
// block's other threads get a turn. No other block can, and if nothing comes of it the wait is reported.
template <Action action> static void poll(const char *address, size_t size, Code code, bool needs_value) {
  constexpr size_t TURN = 1024, PATIENCE = 1 << 24;
  static size_t polls;
  static Time last_barrier;
  if (!current || on_stack(address)) return;
  if (++polls % TURN == 0) wait(READY, -1, code);
  size_t before = fruitless;
  touch<action>(address, size, code, needs_value);
  bool whole_block_waited = !fruitless && barrier_time != last_barrier;  // for this poll of global memory
  fruitless = before + (whole_block_waited ? thread_count : 1), last_barrier = barrier_time;
  if (fruitless > PATIENCE)
    fail("endless wait", "%s keeps reading %s at %s, and no thread of its block changes it. A block must not wait "
         "for a later one, which may not start until it ends", who().chars, place(nearest(address), address).chars,
         line(code).chars);
}

uint64_t atomic_load(void *address, unsigned size, bool reads) {
  if (uintptr_t(address) % size) misaligned((char *)address, size, CALLER);
  poll<ATOMIC>((char *)address, size, CALLER, reads);
  return size == 2 ? *(uint16_t *)address : size == 4 ? *(uint32_t *)address : *(uint64_t *)address;
}

void atomic_store(void *address, unsigned size, uint64_t bits) {
  if (memcmp(address, &bits, size)) fruitless = 0;
  if (size == 2) *(uint16_t *)address = bits;
  else if (size == 4) *(uint32_t *)address = bits;
  else *(uint64_t *)address = bits;
}

// What UBSan tells its handlers.
struct Location { const char *file; uint32_t line, column; };
struct Type { uint16_t kind, info; char name[1]; };  // an integer's info is 2 * log2(bits) + is_signed
struct BadIndex { Location location; const Type *array, *index; };
struct BadPointer { Location location; const Type *type; unsigned char log_alignment; };

// The compiler calls a sized hook only if the address should be a multiple of that size, or of 8.
template <Action action, size_t size> static inline void touch_aligned(const char *address, Code code) {
  size_t alignment = size < 8 ? size : 8;
  if (uintptr_t(address) % alignment) misaligned(address, alignment, code);
  touch<action>(address, size, code);
}

template <size_t size> static inline void poll_aligned(const char *address, Code code) {
  size_t alignment = size < 8 ? size : 8;
  if (uintptr_t(address) % alignment) misaligned(address, alignment, code);
  poll<READ>(address, size, code, true);
}

#define HOOKS(size)                                                                     \
  void __tsan_volatile_read##size(char *address) { poll_aligned<size>(address, CALLER); } \
  void __tsan_volatile_write##size(char *address) { touch_aligned<WRITE, size>(address, CALLER); } \
  void __tsan_unaligned_volatile_read##size(char *address) { poll<READ>(address, size, CALLER, true); } \
  void __tsan_unaligned_volatile_write##size(char *address) { touch<WRITE>(address, size, CALLER); } \
  void __tsan_read##size(char *address) { touch_aligned<READ, size>(address, CALLER); }   \
  void __tsan_write##size(char *address) { touch_aligned<WRITE, size>(address, CALLER); } \
  void __tsan_unaligned_read##size(char *address) { touch<READ>(address, size, CALLER); } \
  void __tsan_unaligned_write##size(char *address) { touch<WRITE>(address, size, CALLER); }

extern "C" {

HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
void __tsan_read_range(char *address, size_t size) { touch<READ>(address, size, CALLER); }
void __tsan_write_range(char *address, size_t size) { touch<WRITE>(address, size, CALLER); }
void __tsan_init() {}

// The linker sends the text's calls of memcpy, memmove and memset here, as newer compilers do themselves.
void *__real_memmove(void *, const void *, size_t), *__real_memset(void *, int, size_t);

void *__wrap_memmove(void *to, const void *from, size_t size) {
  touch<READ>((const char *)from, size, CALLER);
  touch<WRITE>((char *)to, size, CALLER);
  return __real_memmove(to, from, size);
}

void *__wrap_memset(void *to, int byte, size_t size) {
  touch<WRITE>((char *)to, size, CALLER);
  return __real_memset(to, byte, size);
}

void *__wrap_memcpy(void *, const void *, size_t) __attribute__((alias("__wrap_memmove")));
void *__tsan_memcpy(void *, const void *, size_t) __attribute__((alias("__wrap_memmove")));
void *__tsan_memmove(void *, const void *, size_t) __attribute__((alias("__wrap_memmove")));
void *__tsan_memset(void *, int, size_t) __attribute__((alias("__wrap_memset")));

void __ubsan_handle_out_of_bounds(const BadIndex *fault, uintptr_t bits) {
  long index = fault->index->info == 2 * 5 + 1 ? long(int32_t(bits)) : long(bits);
  fail("out of bounds", "%s uses the index %ld in an array of type %s at %s", who().chars, index, fault->array->name,
       line(CALLER).chars);
}

void __ubsan_handle_type_mismatch_v1(const BadPointer *fault, char *address) {
  size_t alignment = size_t(1) << fault->log_alignment;
  if (uintptr_t(address) % alignment) misaligned(address, alignment, CALLER);
  Text where = on_stack(address) ? format("a local array") : format("%s", nearest(address)->name);
  fail("out of bounds", "%s reaches outside %s at %s", who().chars, where.chars, line(CALLER).chars);
}

void __ubsan_handle_divrem_overflow() {
  fail("division by zero", "%s divides an integer by zero at %s", who().chars, line(CALLER).chars);
}

}  // extern "C"
}  // namespace __emulator

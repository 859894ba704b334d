// The state of the machine: a device, its launch, that launch's blocks, their warps and their threads.
#pragma once
#include <deque>
#include <map>
#include <optional>
#include <utility>

#include "memory.h"

struct Block;
struct Launch;
struct Meeting;

// A report. "at {12}" in it stands for the place of instruction 12.
struct Fault {
  std::string kind, detail;
};

struct Size {
  uint32_t x, y, z;
  uint64_t count() const { return uint64_t(x) * y * z; }
  Size index(uint64_t at) const { return {uint32_t(at % x), uint32_t(at / x % y), uint32_t(at / x / y)}; }
  uint32_t operator[](int axis) const { return axis == 0 ? x : axis == 1 ? y : z; }
};

// Accesses that one thread hands to another through a memory location, by who may take them.
struct Handover {
  Clock to_block, to_device;
  void operator|=(const Handover &other) {
    to_block |= other.to_block;
    to_device |= other.to_device;
  }
};

struct AsyncCopy {
  Address to;
  unsigned size, group;
  char bytes[16];
  Storage *source;  // if that is checked
  size_t source_offset, source_size;
};

struct Thread {
  std::vector<const Instruction *> calls;  // those that it has not returned from
  bool carry = false;

  // Where it is parked. In a warp-wide instruction, also the lanes that it waits for and what they will do.
  const Instruction *parked_at = nullptr;
  Lanes members = 0;
  void (*complete)(const Meeting &) = nullptr;

  std::vector<AsyncCopy> copies;
  unsigned committed_groups = 0;

  // What happens before its next access, besides what its block's and its warp's floors cover.
  Time synced[LANES] = {};  // each lane of its warp, before this time
  Clock known;
  Handover fenced;    // what its next strong write will publish
  Handover observed;  // what its next fence will acquire

  unsigned depth() const { return calls.size(); }
  const Instruction *caller() const { return calls.empty() ? nullptr : calls.back(); }
};

// The calls at one depth. Its lanes may be in different functions, as each uses only its own column.
struct Frame {
  std::vector<Row> registers;
  std::vector<char> parameters[LANES], locals[LANES];

  void make_room(const Function &function, Lanes lanes) {
    if (registers.size() < function.registers) registers.resize(function.registers);
    for (int lane : each(lanes)) {
      parameters[lane].resize(function.parameter_bytes);
      locals[lane].resize(function.local_bytes);
    }
  }
};

struct Warp {
  Block *block;
  unsigned first_thread;
  Thread threads[LANES];
  std::deque<Frame> frames;
  uint32_t pcs[LANES];  // of the lanes that are not active

  Lanes live, parked, meeting;  // those that are meeting are parked in a warp-wide instruction
  Lanes yielded;                // until the warp's next turn

  // The lanes that are running together.
  Lanes active;
  uint32_t pc;
  bool must_regroup;

  uint64_t turn_ends;  // at this count of the block's steps
  bool has_polled, is_spinning, is_suspended;
  uint64_t recent_polls[8];

  Time floor;  // all its lanes are ordered after what any of them did before this time

  // Takes lanes out of the active group.
  void send(Lanes lanes, uint32_t to) {
    for (int lane : each(lanes)) pcs[lane] = to;
    active &= ~lanes;
    must_regroup = true;
  }

  void park(Lanes lanes, const Instruction &at) {
    for (int lane : each(lanes)) threads[lane].parked_at = &at;
    send(lanes, pc);
    parked |= lanes;
  }
};

struct Barrier {
  Lanes arrived[LANES] = {}, waiting[LANES] = {};  // for each warp
  unsigned expected = 0;                           // threads, or 0 for the whole block
  unsigned first_thread = 0, votes = 0, voters = 0;
  const Instruction *site = nullptr, *caller = nullptr;  // where that first thread arrived
  Clock passed_on;                                       // by those that did not wait
};

struct BulkCopy {
  Address to;
  unsigned thread;
  std::vector<char> bytes;
};

struct MemoryBarrier {
  int64_t expected, pending, transactions;
  uint64_t phase;
  Clock arriving, completed;
  std::vector<BulkCopy> copies;  // those that will tell it when they have landed
};

// A barrier that let some threads go on because another had returned.
struct Desertion {
  const Instruction *site;
  unsigned waiter;
  Time floor;  // the block's, before it opened
};

struct Block {
  Launch *launch;
  Serial serial;
  Size index;
  std::vector<Warp> warps;
  std::unique_ptr<Storage> shared;
  unsigned live_threads;
  uint64_t steps;
  uint64_t late_rounds, saved_fingerprint;  // to find an endless loop

  Barrier barriers[16];
  std::map<Address, MemoryBarrier> memory_barriers;
  std::map<const Instruction *, unsigned> attendance;  // at each barrier, when it last opened
  std::optional<Desertion> desertion;

  // The clock ticks at each event that orders accesses.
  Time now, floor;
  std::vector<Time> horizons;  // for each thread that has returned, the floor at that moment
  std::map<const char *, Clock> handovers;
};

// One fault often hides the one that caused it: a read finds nothing as it raced with a write, and they raced
// as a thread skipped a barrier. So the first two are held back for a while, in case a graver one follows.
enum Gravity { NOTHING, UNSET, RACE };

struct Suspicion {
  Gravity gravity = NOTHING;
  Fault fault;
  Block *block = nullptr;  // of a race within one block
  unsigned threads[2] = {};
};

enum Setting {
  CHECK_RACES = 1,
  CHECK_SAME_VALUE = 2,
  CHECK_UNSET = 4,
  CHECK_DIVISION = 8,
  BACKWARDS = 16,
  TILES = 32,
  FULL_BARRIERS = 64,
};

struct Device;

struct Launch {
  Device &device;
  const Kernel &kernel;
  int settings;
  Size grid, block_size;
  uint64_t dynamic_shared;
  Address grid_workspace;
  Counts *counts;  // for each instruction, if they are wanted
  Serial first_block;

  std::vector<Region> shared;
  uint64_t started = 0, steps = 0;
  std::vector<std::unique_ptr<Block>> resident, spare;
  std::map<const char *, Clock> handovers;
  Suspicion suspicion;

  // To tell a wait that will end from one that will not.
  uint64_t changes = 0;  // to memory, and threads that have returned
  uint64_t idle_rounds = 0, idle_steps = 0;
  uint64_t last_end = 0;  // `steps` when a block last ended
  bool has_polled = false;
  std::string last_poll;

  // For a replay in the opposite order, which replays.h describes.
  bool keeps_copies = false, has_handed_over = false;
  uint64_t replay_steps = 0;                  // how many it may take, if this is the replay
  std::map<const Storage *, Storage> copies;  // as each was before the launch

  uint32_t number(const Instruction &instruction) const { return &instruction - kernel.code.data(); }
  uint64_t position(Serial block) const {
    return settings & BACKWARDS ? grid.count() - 1 - (block - first_block) : block - first_block;
  }
};

struct Device {
  int settings;
  uint64_t max_steps;
  std::deque<Region> regions;  // by slot
  std::deque<Kernel> kernels;
  Serial next_block = HOST + 1;
  uint64_t launches = 0;
  std::unique_ptr<Launch> launch;
  std::string report, output, taken_output;
  std::map<Address, Region> mapped;  // what the host reaches at the same address, by its start

  // The region in whose slot an address lies, or the mapped one that it is close to.
  Region *region_near(Address address) {
    if (!is_hosts(address))
      return address >> SLOT_BITS < regions.size() ? &regions[address >> SLOT_BITS] : nullptr;
    auto after = mapped.upper_bound(address + MAPPED_MARGIN);
    if (after == mapped.begin()) return nullptr;
    Region &region = std::prev(after)->second;
    return address < region.start + region.size + MAPPED_MARGIN ? &region : nullptr;
  }
};

// One instruction, on the lanes that run it together.
struct Step {
  Warp &warp;
  Launch &launch;
  const Instruction &instruction;
  Row *registers;
  Lanes lanes;

  Row &operator[](unsigned at) const {
    int32_t operand = launch.kernel.operands[instruction.first_operand + at];
    return operand >= 0 ? registers[operand] : const_cast<Row &>(launch.kernel.constants[~operand]);
  }
  unsigned count() const { return instruction.operand_count; }
  bool has(Dot modifier) const { return instruction.has(modifier); }
  Type type(int at = 0) const { return instruction.types[at]; }
  Block &block() const { return *warp.block; }
  Thread &thread(int lane) const { return warp.threads[lane]; }
  Counts *counts() const { return launch.counts ? launch.counts + launch.number(instruction) : nullptr; }

  // d = function(a, b, c), lane by lane. An instruction with fewer operands repeats its last.
  template <class F> void compute(F function) const {
    Row &d = (*this)[0], &a = source(1), &b = source(2), &c = source(3);
    for (int lane : each(lanes)) d[lane] = function(a[lane], b[lane], c[lane]);
  }

  // The same, for a function that is cheap enough to gain from the host's vectors.
  template <class F> void vectorize(F function) const {
    if (lanes != ALL_LANES) return compute(function);
    Row &d = (*this)[0], &a = source(1), &b = source(2), &c = source(3);
#pragma GCC ivdep
    for (int lane = 0; lane < LANES; lane++) d[lane] = function(a[lane], b[lane], c[lane]);
  }

  Row &source(unsigned at) const { return (*this)[at < count() ? at : count() - 1]; }
};

// The step that a lane is parked in.
inline Step parked_step(Warp &warp, int lane, Lanes lanes) {
  const Thread &thread = warp.threads[lane];
  return {warp, *warp.block->launch, *thread.parked_at, warp.frames[thread.depth()].registers.data(), lanes};
}

// Lanes that have all reached a warp-wide instruction, though perhaps in different places.
struct Meeting {
  Warp &warp;
  Lanes lanes;

  Step step() const { return parked_step(warp, first_of(lanes), lanes); }
  Bits &operand(int lane, unsigned at) const { return parked_step(warp, lane, lanes)[at][lane]; }
};

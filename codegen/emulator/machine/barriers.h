// The sixteen barriers of a block. `__syncthreads` is the first, for all threads that have not returned.
#pragma once
#include "ordering.h"
#include "reports.h"

[[noreturn]] COLD inline void fail_deserted(const Block &block, Desertion desertion, unsigned deserter) {
  fail("divergent barrier",
       format("%s waits at {%u}, but %s has returned", who(block, desertion.waiter).c_str(),
              block.launch->number(*desertion.site), who(block, deserter).c_str()));
}

// A GPU lets a barrier open without the threads that have returned, and many kernels count on it. It is a
// fault where they have left a loop that holds the barrier, or where a race with one of them follows.
inline void note_attendance(Block &block, const Barrier &barrier) {
  unsigned &before = block.attendance[barrier.site];
  Desertion desertion = {barrier.site, barrier.first_thread, block.floor};
  if (block.live_threads < (block.launch->settings & FULL_BARRIERS ? block.horizons.size() : before)) {
    auto returned_later = [](Time a, Time b) { return Time(a + 1) < Time(b + 1); };  // NO_HORIZON comes first
    auto last = std::max_element(block.horizons.begin(), block.horizons.end(), returned_later);
    block.launch->suspicion = {};
    fail_deserted(block, desertion, last - block.horizons.begin());
  }
  before = block.live_threads;
  if (block.live_threads < block.horizons.size() && !block.desertion) block.desertion = desertion;
}

inline Bits verdict(const Instruction &i, const Barrier &barrier) {
  return i.has(Dot::Popc)  ? barrier.votes
         : i.has(Dot::And) ? barrier.votes == barrier.voters
                           : barrier.votes > 0;
}

inline void open_if_complete(Block &block, Barrier &barrier) {
  if (!barrier.site) return;
  unsigned threads = 0;  // a warp counts in full, once all its lanes have come
  bool everyone_came = true, everyone_waits = true;
  for (size_t at = 0; at < block.warps.size(); at++) {
    Lanes live = block.warps[at].live;
    threads += barrier.arrived[at] && !(live & ~barrier.arrived[at]) ? LANES : 0;
    everyone_came &= !(live & ~barrier.arrived[at]);
    everyone_waits &= barrier.waiting[at] == live;
  }
  if (barrier.expected ? threads < barrier.expected : !everyone_came) return;
  if (!barrier.expected) note_attendance(block, barrier);

  Pool pool = {barrier.passed_on, {}};
  for (size_t at = 0; at < block.warps.size(); at++) {
    pool.take_from(block.warps[at], barrier.waiting[at]);
    if (!everyone_waits && barrier.waiting[at]) pool.known |= history(block.warps[at], barrier.waiting[at]);
  }
  if (everyone_waits) block.floor = ++block.now;
  for (size_t at = 0; at < block.warps.size(); at++) {
    Warp &warp = block.warps[at];
    pool.give_to(warp, barrier.waiting[at]);
    for (int lane : each(barrier.voters ? barrier.waiting[at] : 0))
      if (Step step = parked_step(warp, lane, 0); step.has(Dot::Red))
        step[0][lane] = verdict(step.instruction, barrier);
    warp.parked &= ~barrier.waiting[at];
    warp.must_regroup = true;
  }
  barrier = {};
}

namespace meaning {

inline void barrier(const Step &s) {
  Block &block = s.block();
  int lane = first_of(s.lanes);
  unsigned at = s.has(Dot::Red), warp = s.warp.first_thread / LANES;
  uint32_t number = s[at][lane], expected = s[at + 1][lane];
  if (number >= std::size(block.barriers) || expected % LANES)
    fail("illegal instruction", s, lane, format("asks for barrier %u with %u threads", number, expected),
         ", but there are 16 barriers, and each counts whole warps");
  Barrier &barrier = block.barriers[number];
  const Instruction *caller = s.thread(lane).caller();
  if (!barrier.site) {
    barrier.site = &s.instruction;
    barrier.caller = caller;
    barrier.expected = expected;
    barrier.first_thread = s.warp.first_thread + lane;
  }
  bool must_be_one_call = !expected && s.has(Dot::Aligned) && barrier.site->has(Dot::Aligned);
  for (int other : each(must_be_one_call ? s.lanes : 0)) {
    const Instruction *here = &s.instruction, *there = barrier.site;
    if (here == there) {
      here = s.thread(other).caller();
      there = barrier.caller;
    }
    if (here == there || !here || !there) continue;
    s.launch.suspicion = {};
    fail("divergent barrier",
         format("%s waits at {%u}, but %s waits at {%u}", who(s.warp, other).c_str(), s.launch.number(*here),
                who(block, barrier.first_thread).c_str(), s.launch.number(*there)));
  }
  for (int voter : each(s.has(Dot::Red) ? s.lanes : 0)) {
    barrier.votes += s[3][voter] & 1;
    barrier.voters++;
  }
  barrier.arrived[warp] |= s.lanes;
  if (s.has(Dot::Arrive)) barrier.passed_on |= history(s.warp, s.lanes);
  else {
    barrier.waiting[warp] |= s.lanes;
    s.warp.park(s.lanes, s.instruction);
  }
  open_if_complete(block, barrier);
}

}  // namespace meaning

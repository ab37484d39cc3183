#include "tools/stress/worker.hpp"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include <weir/resources/regions.hpp>
#include <weir/runtime/error.hpp>

namespace weir::tools {
namespace {

using Kind = StressStream::Kind;

constexpr std::size_t largest_block = 96_MiB;
constexpr std::size_t most_blocks = 400;
constexpr std::size_t largest_swarm = 128;
constexpr std::size_t most_churns = 192;
/// The other steps press on the limit, where a GPU manages only a few thousand a second.
constexpr std::size_t churn_odds = 64;
constexpr std::size_t sleep_odds = 100;
constexpr std::size_t longest_stint = 2000;
constexpr std::size_t longest_stall_us = 4000;

}  // namespace

StressWorker::StressWorker(StressShared& shared, unsigned number)
    : shared_{shared},
      resource_{shared.resource},
      tally_{shared.tally},
      number_{number},
      random_{shared.plan.seed * 0x9e3779b97f4a7c15 + number},
      largest_{std::clamp(shared.plan.limit / 8, 4_KiB, largest_block)},
      budget_{shared.plan.limit / shared.plan.threads},
      checker_{shared.device.has_value(), shared.mover, tally_},
      streams_(shared.device ? shared.plan.streams : 1),
      swarms_(streams_.size()) {
  if (!shared.device) return;
  for (std::size_t slot = 0; slot < streams_.size(); ++slot) {
    streams_[slot] = {*shared.device, (slot + number) % 2 == 0 ? Kind::owned : Kind::raw};
  }
}

void StressWorker::run_stint() {
  for (std::size_t left = below(longest_stint); left > 0 && !shared_.stop; --left) step_or_sleep();
  const std::shared_lock awake = stay_awake();
  for (std::size_t slot = 0; slot < streams_.size(); ++slot) {
    if (streams_[slot].kind() != Kind::per_thread) continue;
    vacate(slot);
    // A thread that exits with work of the driver's pools on this stream hangs in the driver.
    if (!shared_.plan.is_heap) streams_[slot].mark()->synchronize();
  }
}

void StressWorker::finish() {
  for (std::size_t slot = 0; slot < streams_.size(); ++slot) {
    if (streams_[slot].kind() == Kind::per_thread) replace_stream(slot);
    churn(slot, 0);
  }
  drop_graph();
  while (!blocks_.empty()) free(take_block(0));
  while (receive()) {
  }
  checker_.finish();
  for (const StressStream& stream : streams_) StressStream{}.wait(stream.mark());
}

std::shared_lock<std::shared_mutex> StressWorker::stay_awake() {
  if (!shared_.plan.sleeps) return {};
  const std::lock_guard turn{shared_.sleep_is_due};
  return std::shared_lock{shared_.awake};
}

void StressWorker::step_or_sleep() {
  if (!shared_.plan.sleeps) return step();
  const std::array<std::string, 2> names{"stress/even", "stress/odd"};
  const std::size_t choice = below(3);
  {
    std::optional<Region> region;
    if (choice < names.size()) region.emplace(names[choice]);
    const std::shared_lock awake = stay_awake();
    step();
  }
  if (one_in(sleep_odds * shared_.plan.threads)) {
    const std::lock_guard turn{shared_.sleep_is_due};
    const std::unique_lock alone{shared_.awake};
    sleep(choice < names.size() ? std::vector{names[choice]} : std::vector<std::string>{});
    if (one_in(4)) trim();
    wake({}, {.keep_host_copy = one_in(2)});
    ++tally_.sleeps;
  }
}

void StressWorker::step() {
  if (one_in(16)) receive();
  if (one_in(32)) rare_step();
  if (one_in(churn_odds)) {
    // Only where a swarm's blocks cost next to nothing, or they would crowd out all else.
    const bool is_cheap = shared_.plan.is_heap && shared_.mover.has_kernel();
    const std::size_t slot = any_slot();
    for (std::size_t left = is_cheap ? below(most_churns) : 0; left > 0; --left) {
      churn(slot, below(largest_swarm), Sizes::mixed);
    }
    // The last swarm stays, and large blocks in it would use up this thread's share of the limit.
    churn(slot, below(is_cheap ? largest_swarm : 4));
  }
  const bool has_room = live_ < budget_ && blocks_.size() < most_blocks;
  if (blocks_.empty() || (has_room && !one_in(4))) {
    add_block();
  } else {
    drop_block();
  }
}

void StressWorker::rare_step() {
  if (one_in(2)) stall(any_slot());
  if (shared_.device && one_in(10)) replace_stream(any_slot());
  if (shared_.device && shared_.can_capture && one_in(24)) capture();
  if (graph_ && one_in(4)) replay();
  if (one_in(std::size_t{4} * shared_.plan.threads)) trim();
  // From half of this thread's share of the limit to one and a half times it.
  if (one_in(12)) budget_ = shared_.plan.limit / shared_.plan.threads / 100 * (50 + below(101));
}

std::size_t StressWorker::pick_size() {
  if (!one_in(16)) return any_size_to(largest_);
  return mostly_whole_words(largest_ / 6 + below(largest_ - largest_ / 6));
}

std::size_t StressWorker::pick_swarm_size(Sizes sizes) {
  if (sizes == Sizes::small || !one_in(8)) return any_size_to(largest_ / 256);
  // From 1 to 3 MiB, unless the limit is low.
  const std::size_t least = largest_ / 96;
  return mostly_whole_words(least + 1 + below(2 * least));
}

/// Spread evenly over the powers of two.
std::size_t StressWorker::any_size_to(std::size_t most) {
  return mostly_whole_words(1 + below(most >> below(std::bit_width(most))));
}

std::size_t StressWorker::mostly_whole_words(std::size_t bytes) {
  return one_in(8) ? bytes : (bytes + 3) / 4 * 4;
}

/// Null if there is no room even after this thread has freed all it has.
void* StressWorker::allocate(std::size_t bytes, std::size_t slot) {
  const bool is_picky = shared_.plan.is_heap && one_in(64);
  const std::size_t alignment = is_picky ? default_alignment << below(14) : default_alignment;
  for (bool ran_out = false;; ran_out = true) {
    try {
      void* pointer = resource_.allocate(bytes, streams_[slot], alignment);
      if (ran_out) ++tally_.recoveries;
      if (pointer == nullptr || reinterpret_cast<std::uintptr_t>(pointer) % alignment != 0) {
        throw Error{
            absl::StrFormat("got %p for %d bytes aligned to %d", pointer, bytes, alignment)};
      }
      return pointer;
    } catch (const std::bad_alloc&) {
      if (!ran_out) ++tally_.out_of_memory;
      if (blocks_.empty()) return nullptr;
    }
    for (const std::size_t goal = live_ - std::min(live_, bytes); live_ > goal;) drop_block();
  }
}

void StressWorker::write(std::span<const Pattern> patterns, std::size_t slot) {
  const bool by_cpu = shared_.plan.is_heap && shared_.memory.host_accessible && !one_in(4);
  checker_.write(patterns, by_cpu ? StreamRef{no_stream} : StreamRef{streams_[slot]});
}

/// Replaces the slot's swarm with `count` new blocks, which can reuse the old ones as they go.
void StressWorker::churn(std::size_t slot, std::size_t count, Sizes sizes) {
  std::vector<Pattern> old = std::exchange(swarms_[slot], {});
  checker_.check(old, streams_[slot], slot, 2);
  std::vector<Pattern> fresh;
  while (count + old.size() != 0) {
    if (below(count + old.size()) < old.size()) {
      std::swap(old[below(old.size())], old.back());
      resource_.deallocate(old.back().memory.data(), old.back().memory.size(), streams_[slot]);
      old.pop_back();
      continue;
    }
    const std::size_t bytes = pick_swarm_size(sizes);
    void* pointer = allocate(bytes, slot);
    count = pointer != nullptr ? count - 1 : 0;
    if (pointer != nullptr) fresh.emplace_back(Slice{pointer, bytes, shared_.memory}, random_());
  }
  write(fresh, slot);
  swarms_[slot] = std::move(fresh);
}

void StressWorker::add_block() {
  const std::size_t slot = any_slot();
  const std::size_t bytes = pick_size();
  void* pointer = allocate(bytes, slot);
  if (pointer == nullptr) return;
  const Pattern pattern{{pointer, bytes, shared_.memory}, random_()};
  write({&pattern, 1}, slot);
  blocks_.push_back({pattern, slot});
  live_ += bytes;
}

StressWorker::Block StressWorker::take_block(std::size_t index) {
  const Block block = blocks_[index];
  blocks_[index] = blocks_.back();
  blocks_.pop_back();
  live_ -= block.pattern.memory.size();
  return block;
}

void StressWorker::move_to(Block& block, std::size_t slot) {
  if (slot != block.slot) streams_[slot].wait(streams_[block.slot].mark());
  block.slot = slot;
}

void StressWorker::drop_block() {
  Block block = take_block(below(blocks_.size()));
  if (one_in(24)) return post(block);
  // Seldom, because each wait orders two streams, which could hide a missing fence.
  const std::size_t home = block.slot;
  if (one_in(24)) move_to(block, any_slot());
  if (block.slot == home) return free(block);

  ++tally_.frees_on_other_streams;
  if (one_in(2)) return free(block);
  // It is read on the other stream, and the free on its own stream says so.
  const std::array<StreamRef, 1> others{streams_[block.slot]};
  check(block);
  resource_.deallocate(block.pattern.memory.data(), block.pattern.memory.size(), streams_[home],
                       others);
}

void StressWorker::check(const Block& block) {
  checker_.check({&block.pattern, 1}, streams_[block.slot], block.slot, 2);
}

void StressWorker::free(const Block& block) {
  const Slice& memory = block.pattern.memory;
  check(block);
  resource_.deallocate(memory.data(), one_in(2) ? memory.size() : 0, streams_[block.slot]);
}

void StressWorker::post(const Block& block) {
  const std::optional<Event> ready = streams_[block.slot].mark();
  const std::lock_guard lock{shared_.mail_lock};
  shared_.mail.push_back({block.pattern, ready, number_});
}

bool StressWorker::receive() {
  std::unique_lock lock{shared_.mail_lock};
  if (shared_.mail.empty()) return false;
  const StressShared::Parcel parcel = shared_.mail.front();
  shared_.mail.pop_front();
  lock.unlock();
  const std::size_t slot = any_slot();
  streams_[slot].wait(parcel.ready);
  free({parcel.pattern, slot});
  if (parcel.sender != number_) ++tally_.frees_on_other_threads;
  return true;
}

void StressWorker::stall(std::size_t slot) {
  if (streams_[slot].kind() == Kind::none) return;
  streams_[slot].stall(std::chrono::microseconds{below(longest_stall_us)});
  ++tally_.stalls;
}

/// Leaves nothing that would need the stream again.
void StressWorker::vacate(std::size_t slot) {
  if (one_in(2)) stall(slot);
  if (graph_ && graph_->output.slot == slot) drop_graph();
  for (std::size_t i = blocks_.size(); i-- > 0;) {
    if (blocks_[i].slot != slot) continue;
    const Block block = take_block(i);
    if (one_in(8)) {
      post(block);
    } else {
      free(block);
    }
  }
  churn(slot, 0);
  checker_.let_go(slot);
}

void StressWorker::replace_stream(std::size_t slot) {
  constexpr std::array kinds{Kind::owned, Kind::owned, Kind::owned,  Kind::raw,
                             Kind::raw,   Kind::raw,   Kind::legacy, Kind::per_thread};
  vacate(slot);
  streams_[slot] = {};  // first, so that the next one can get the same handle
  streams_[slot] =
      one_in(10) ? shared_.common : StressStream{*shared_.device, kinds[below(kinds.size())]};
  ++tally_.streams_replaced;
}

void StressWorker::trim() {
  ++tally_.trims;
  if (one_in(8)) {
    const std::unique_lock no_captures{shared_.capturing};
    resource_.reclaim();
  }
  // Mostly a little: a trim takes views with it, and they must pile up to be evicted.
  const std::size_t held = resource_.statistics().held_bytes;
  resource_.trim(one_in(64) ? 0 : held - held / 200);
}

void StressWorker::capture() {
  const std::size_t slot = any_slot();
  const Kind kind = streams_[slot].kind();
  const bool is_common = StreamRef{streams_[slot]}.handle() == StreamRef{shared_.common}.handle();
  if ((kind != Kind::raw && kind != Kind::owned) || is_common) return;
  drop_graph();
  void* pointer = allocate(StressGraph::output_size, slot);
  if (pointer == nullptr) return;
  const Block output{{{pointer, StressGraph::output_size, shared_.memory}, 0}, slot};
  try {
    const std::shared_lock open{shared_.capturing};
    graph_ = {{resource_, checker_, output.pattern.memory, streams_[slot], largest_ / 2, random_()},
              output};
    ++tally_.captures;
  } catch (const std::bad_alloc&) {
    ++tally_.out_of_memory;
  } catch (const CaptureError&) {
    // A refusal is the resource's right, but not once it has served a capture.
    if (tally_.captures != 0) throw;
    shared_.can_capture = false;
  }
  if (graph_) return replay();
  resource_.deallocate(pointer, streams_[slot]);
}

void StressWorker::replay() {
  const std::size_t slot = any_slot();
  move_to(graph_->output, slot);
  graph_->graph.replay(checker_, streams_[slot], slot);
  ++tally_.replays;
}

/// Its last launch may still be queued.
void StressWorker::drop_graph() {
  if (!graph_) return;
  resource_.deallocate(graph_->output.pattern.memory.data(), streams_[graph_->output.slot]);
  graph_.reset();
}

}  // namespace weir::tools

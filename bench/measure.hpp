#pragma once

// The timed loops. They are templates so that no allocator pays for an indirect call of ours.
//
// An allocator is a class with:
//   using Block = ...;                     what holds one allocation
//   explicit A(std::size_t reserve);       bytes that it may take in advance
//   void allocate(Block&, std::size_t, const Lane&);
//   void free(Block&, std::size_t, const Lane&);
//   std::size_t peak_held() const;         optional

#include <atomic>
#include <chrono>
#include <cstddef>
#include <future>
#include <latch>
#include <optional>
#include <thread>
#include <vector>

#include <weir/runtime/units.hpp>

#include "lane.hpp"
#include "workloads.hpp"

namespace weir::bench {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

struct Measurement {
  Seconds time;
  std::optional<double> held_over_live;
};

// Time, not a count: allocators differ a thousandfold, and all threads must overlap throughout.
inline constexpr std::chrono::milliseconds warm_up_time{200}, measured_time{300};
inline constexpr int warm_up_passes = 4, measured_passes = 3;

struct Race {
  enum Phase { warm_up, measure, stop };

  std::latch filled;
  alignas(64) std::atomic<Phase> phase = warm_up;
};

/// Returns how many steps it took while the phase was `measure`.
template <class Allocator>
std::size_t churn_thread(Allocator& allocator, const Lane& lane, const std::vector<Step>& steps,
                         std::size_t live, Race& race) {
  struct Slot {
    typename Allocator::Block block{};
    std::size_t size = 0;
  };
  std::vector<Slot> slots(live);
  std::size_t next = 0;
  try {
    check(cudaSetDevice(0));
    for (Slot& slot : slots) {
      slot.size = steps[next++].size;
      allocator.allocate(slot.block, slot.size, lane);
    }
  } catch (...) {
    race.filled.count_down();
    throw;
  }
  race.filled.arrive_and_wait();

  const auto run_during = [&](Race::Phase phase) {
    std::size_t count = 0;
    for (; race.phase.load(std::memory_order_relaxed) == phase; ++count) {
      if (next == steps.size()) next = 0;
      const Step step = steps[next++];
      Slot& slot = slots[step.slot];
      allocator.free(slot.block, slot.size, lane);
      slot.size = step.size;
      allocator.allocate(slot.block, slot.size, lane);
    }
    return count;
  };
  run_during(Race::warm_up);
  const std::size_t count = run_during(Race::measure);
  for (Slot& slot : slots) allocator.free(slot.block, slot.size, lane);
  return count;
}

/// The time that one thread takes for one free and one allocation.
template <class Allocator>
Measurement measure_churn(const Churn& churn) {
  const std::vector<Lane> lanes(churn.threads);
  // Several times what is live, so that a peer never has to grow while it is timed.
  Allocator allocator{8_GiB};
  std::vector<const std::vector<Step>*> steps;
  for (std::size_t i = 0; i < churn.threads; ++i) steps.push_back(&steps_of(churn, i));

  Race race{std::latch{static_cast<std::ptrdiff_t>(churn.threads)}};
  std::vector<std::future<std::size_t>> counts;
  for (std::size_t i = 0; i < churn.threads; ++i) {
    counts.push_back(std::async(std::launch::async, [&, i] {
      return churn_thread(allocator, lanes[i], *steps[i], churn.live, race);
    }));
  }
  race.filled.wait();
  std::this_thread::sleep_for(warm_up_time);
  const auto start = Clock::now();
  race.phase = Race::measure;
  std::this_thread::sleep_for(measured_time);
  race.phase = Race::stop;
  const Seconds time = Clock::now() - start;

  std::size_t total = 0;
  for (auto& count : counts) total += count.get();
  check(cudaDeviceSynchronize());
  if (total == 0) throw std::runtime_error{"no step finished in the measured time"};
  return {time * static_cast<double>(churn.threads) / static_cast<double>(total)};
}

/// The time of one warm pass, and the memory held by the first, which starts with none.
template <class Allocator>
Measurement measure_job(const Job& job) {
  const std::vector<Lane> lanes(job.lanes);
  Allocator allocator{0};
  std::vector<typename Allocator::Block> blocks(job.slots);
  const auto run = [&](int passes) {
    for (int pass = 0; pass < passes; ++pass) {
      for (const Job::Call& call : job.calls) {
        if (call.allocates) {
          allocator.allocate(blocks[call.slot], call.size, lanes[call.lane]);
        } else {
          allocator.free(blocks[call.slot], call.size, lanes[call.lane]);
        }
      }
    }
  };

  Measurement result{};
  run(1);
  if constexpr (requires { allocator.peak_held(); }) {
    result.held_over_live =
        static_cast<double>(allocator.peak_held()) / static_cast<double>(job.peak_live);
  }
  run(warm_up_passes - 1);
  const auto start = Clock::now();
  run(measured_passes);
  result.time = Seconds{Clock::now() - start} / measured_passes;
  check(cudaDeviceSynchronize());
  return result;
}

}  // namespace weir::bench

#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <functional>
#include <vector>

#include "measure.hpp"

namespace weir::bench {

/// Threads that warm up together and are then timed together. It runs for a time, not a count:
/// allocators differ a thousandfold, and all threads must overlap throughout.
class Race {
 public:
  /// Each thread's `body` prepares, and calls repeat() once. Meanwhile kernels stay queued on
  /// `busy`. Returns the time that one thread takes for one step, or throws what a body threw.
  static Seconds run(std::size_t threads, std::chrono::milliseconds warm_up,
                     std::vector<cudaStream_t> busy,
                     const std::function<void(Race&, std::size_t thread)>& body);

  /// Calls `steps`, which says how many it took, until the race ends.
  template <class Steps>
  void repeat(const Steps& steps) {
    ++ready_;
    phase_.wait(Phase::prepare);
    for (const Phase phase : {Phase::warm_up, Phase::measure}) {
      std::size_t count = 0;
      while (phase_.load(std::memory_order_relaxed) == phase) count += steps();
      if (phase == Phase::measure) measured_steps_ += count;
    }
  }

 private:
  enum class Phase { prepare, warm_up, measure, stop };

  /// It never goes back, so a thread that fails stops all.
  void advance(Phase next);

  std::atomic<std::size_t> ready_ = 0, measured_steps_ = 0;
  alignas(64) std::atomic<Phase> phase_ = Phase::prepare;
};

}  // namespace weir::bench

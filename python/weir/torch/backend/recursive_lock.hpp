#pragma once

#include <atomic>
#include <chrono>
#include <thread>

namespace weir::pytorch {

/// A recursive lock that is released by a plain store. A tensor takes it twice, and
/// std::recursive_mutex would cost as much as the heap does.
class RecursiveLock {
 public:
  void lock() noexcept {
    const std::thread::id self = std::this_thread::get_id();
    if (owner_.load(std::memory_order_relaxed) != self) {
      if (held_.exchange(true, std::memory_order_acquire)) lock_contended();
      owner_.store(self, std::memory_order_relaxed);
    }
    ++depth_;
  }
  void unlock() noexcept {
    if (--depth_ != 0) return;
    owner_.store({}, std::memory_order_relaxed);
    held_.store(false, std::memory_order_release);
  }

 private:
  [[gnu::noinline]] void lock_contended() noexcept {
    constexpr unsigned yields = 64;
    for (unsigned round = 0;
         held_.load(std::memory_order_relaxed) || held_.exchange(true, std::memory_order_acquire);
         ++round) {
      // A snapshot or a tracker can hold it for long.
      round < yields ? std::this_thread::yield()
                     : std::this_thread::sleep_for(std::chrono::microseconds{50});
    }
  }

  std::atomic<bool> held_{false};
  std::atomic<std::thread::id> owner_;
  int depth_ = 0;
};

}  // namespace weir::pytorch

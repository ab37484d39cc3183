#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>

#include <weir/runtime/fence.hpp>

namespace weir::detail {

/// The way back to a long-lived stream, from any thread and at any later time. It outlives the
/// stream, and then answers with the fence that was recorded as the stream went.
///
/// The driver can crash if one thread records on a stream just as another begins or ends a capture
/// on it; only asking whether it is capturing is safe. So a fence is first requested, and recorded
/// by the next call that names the stream. Only a caller that cannot wait for that insists.
class Timeline : public std::enable_shared_from_this<Timeline> {
 public:
  Timeline(Context& context, CUstream stream) : context_{context}, stream_{stream} {}

  /// A fence that will follow the work queued so far. It is recorded at once for the thread that
  /// last named the stream, and for the legacy stream, which is never touched itself.
  FencePtr request(bool as_last_user);
  [[nodiscard]] bool is_requested() const noexcept {
    return requests_.load(std::memory_order_relaxed) != answered_.load(std::memory_order_relaxed);
  }
  /// Records the requested fences if it can. For a call that names the stream.
  void answer() {
    if (is_requested()) record(Caller::named);
  }

  /// False if another thread is seen to begin or end a capture on the stream.
  bool is_steady(bool capturing);
  /// The calling thread captures on the stream. From now on no other records on it unasked.
  void note_capture();

  /// Once this returns, the stream is never touched again.
  void close();
  [[nodiscard]] bool is_closed() const noexcept { return closed_; }

 private:
  using Clock = std::chrono::steady_clock;
  enum class Caller { named, last_user, stranger };
  class RequestedFence;

  void record(Caller caller) noexcept;
  bool watch(bool capturing, std::uint64_t until_answered);
  /// Null until request number `request` has been answered.
  FencePtr answer_to(std::uint64_t request);
  [[nodiscard]] Context& context() const;

  Context& context_;
  CUstream stream_;
  std::atomic<std::uint64_t> requests_{0};
  std::atomic<std::uint64_t> answered_{0};
  std::atomic<bool> closed_{false};
  /// Threads in record(), and those of them that came unasked.
  std::atomic<int> visitors_{0};
  std::atomic<int> unasked_visitors_{0};

  std::atomic<std::uint64_t> capturer_{0};
  std::atomic<bool> contested_{false};
  std::atomic<bool> was_capturing_{false};
  std::atomic<Clock::time_point> trusted_until_{};

  SpinLock lock_;
  /// Follows the work before every request up to `answered_`.
  FencePtr answer_ ABSL_GUARDED_BY(lock_);
};

}  // namespace weir::detail

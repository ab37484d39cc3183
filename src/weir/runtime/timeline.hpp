#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>

#include <weir/runtime/fence.hpp>
#include <weir/runtime/process.hpp>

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

  /// For a free on the stream while it captures. False if the capture is seen to be another
  /// thread's.
  bool may_touch_capture();
  /// The calling thread captures on the stream. From now on no other records on it unasked.
  void note_capture();

  /// For a capture that weir itself begins and ends. A fence from just before it answers requests
  /// meanwhile, so the capture can have the memory that the stream had freed.
  void before_capture();
  void after_capture() noexcept;

  /// Once this returns, the stream is never touched again.
  void close();
  [[nodiscard]] bool is_closed() const noexcept { return closed_; }

 private:
  using Clock = std::chrono::steady_clock;
  enum class Caller { named, last_user, stranger };
  class RequestedFence;

  void record(Caller caller) noexcept;
  bool may_record(Caller caller, std::uint64_t request);
  /// Watches the stream. False if another thread begins or ends a capture meanwhile.
  bool stays(bool capturing, Clock::duration time, std::uint64_t until_answered);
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

  std::uint64_t maker_ = thread_serial();
  Clock::time_point made_at_ = Clock::now();
  std::atomic<std::uint64_t> capturer_{0};
  std::atomic<bool> contested_{false};
  std::atomic<Clock::time_point> trusted_until_{};

  SpinLock lock_;
  /// Follows the work before every request up to `answered_`.
  FencePtr answer_ ABSL_GUARDED_BY(lock_);
  FencePtr before_capture_ ABSL_GUARDED_BY(lock_);
};

}  // namespace weir::detail

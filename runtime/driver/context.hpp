#pragma once

#include <atomic>
#include <cstdint>
#include <shared_mutex>
#include <vector>

#include "runtime/driver/driver.hpp"
#include "runtime/support/spin_lock.hpp"
#include "runtime/support/stopwatch.hpp"

namespace weir::detail {

/// A part of a primary context that has its own streams, stream 0 too. Events of the primary
/// context work on them, and a wait for that context covers them.
struct GreenContext {
  CUcontext handle = nullptr;
  std::uint64_t id = 0;

  explicit operator bool() const noexcept { return handle != nullptr; }
};

/// One life of a device's primary context: a device reset ends it. These are never destroyed.
class Context {
 public:
  /// The device's present one, made if there is none.
  static Context& of(int device);
  /// The one that `stream` belongs to. Throws NotSupported unless that is a primary context or a
  /// green one.
  static Context& of(CUstream stream);

  /// The serial() of the last one that was made for the device, or 0. No driver call.
  static std::uint64_t last_serial(int device) noexcept;

  [[nodiscard]] CUcontext handle() const noexcept { return handle_; }
  [[nodiscard]] int device() const noexcept { return device_; }
  [[nodiscard]] std::uint64_t serial() const noexcept { return id_; }
  /// If so, all its work is over, and its streams and events are gone.
  [[nodiscard]] bool was_reset() const noexcept {
    const Driver* cuda = loaded_driver.load(std::memory_order_acquire);
    if (cuda == nullptr) return false;
    unsigned long long id = 0;
    const CUresult result = cuda->ctx_get_id.unchecked(handle_, &id);
    return result == CUDA_SUCCESS ? id != id_ : result == CUDA_ERROR_CONTEXT_IS_DESTROYED;
  }
  /// Throws DriverError if it was reset. Ask before using a handle: a dead one can crash the
  /// driver.
  void require_alive() const;

  /// Empty unless one of this device's is current. Throws NotSupported if a context of this device
  /// is current that is neither green nor primary.
  [[nodiscard]] GreenContext current_green() const;

  /// Untimed events, from a pool. Giving one back never calls the driver.
  CUevent take_event();
  void give_event(CUevent event) noexcept;

  /// A blocking stream that stays empty, so an event on it follows the legacy stream's work.
  /// Recording on the legacy stream itself would kill a capture on any blocking stream.
  CUstream legacy_follower();

  /// Waits for all work. It kills any open capture.
  void synchronize();
  /// Returns false instead if a capture has been announced, or a blocking stream is capturing.
  [[nodiscard]] bool synchronize_unless_capturing();
  /// For a capture that is about to begin. It first lets such a wait end.
  void announce_capture();
  void retract_capture() noexcept { --captures_; }
  /// has_drained(ticket) turns true after the first synchronize() that starts from now on.
  [[nodiscard]] std::uint64_t drain_ticket() const noexcept { return drains_started_ + 1; }
  [[nodiscard]] bool has_drained(std::uint64_t ticket) const noexcept {
    return drains_finished_ >= ticket || was_reset();
  }

  /// In waits for this GPU that weir made of its own accord, or for reclaim().
  TimeSpent time_waiting;

 private:
  explicit Context(int device);

  int device_;
  CUcontext handle_ = nullptr;
  unsigned long long id_ = 0;
  std::atomic<CUstream> follower_{nullptr};
  std::atomic<std::uint64_t> drains_started_{0};
  std::atomic<std::uint64_t> drains_finished_{0};
  std::shared_mutex waiting_;
  std::atomic<int> captures_{0};
  SpinLock lock_;
  std::vector<CUevent> events_ ABSL_GUARDED_BY(lock_);
  Context* previous_life_ = nullptr;  // keeps it reachable, for leak checkers
};

/// Lets this thread make calls that would otherwise kill somebody's capture.
class RelaxedCapture {
 public:
  RelaxedCapture() { cuda_.exchange_capture_mode(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture();

 private:
  const Driver& cuda_ = driver();
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

/// Makes a context current, with relaxed capture, and leaves the thread as it was.
class ContextScope {
 public:
  explicit ContextScope(const Context& context) : ContextScope{context.handle()} {}
  explicit ContextScope(int device) : ContextScope{Context::of(device)} {}
  explicit ContextScope(CUcontext context);
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope();

 private:
  const Driver& cuda_ = driver();
  RelaxedCapture relaxed_;
  bool pushed_ = false;
};

}  // namespace weir::detail

#pragma once

#include <atomic>
#include <cstdint>

#include <weir/runtime/spin_lock.hpp>

namespace weir::detail {

/// A spin lock that comes to favour a thread that has long been its only user. The favourite enters
/// with plain loads and stores. Any other thread ends that first, and pays for it with a barrier on
/// all of the process's cores. Where Linux offers no such barrier, there is never a favourite.
class ABSL_LOCKABLE BiasedLock {
 public:
  /// Where a thread says which lock it is in. Seats outlive threads, and pass on to later ones.
  struct alignas(64) Seat {
    std::atomic<const BiasedLock*> inside{nullptr};
    std::atomic<bool> is_taken{false};
  };

  /// Holds the lock, as the favourite if it can. Take no other BiasedLock meanwhile.
  class Quickly {
   public:
    [[gnu::always_inline]] explicit Quickly(BiasedLock& lock) noexcept : lock_{lock} {
      if (lock.favourite_.load(std::memory_order_relaxed) == seat_) [[likely]] {
        seat_->inside.store(&lock, std::memory_order_release);
        // The CPU may still swap these two. The barrier in end_favour() settles that.
        std::atomic_signal_fence(std::memory_order_seq_cst);
        if (lock.favourite_.load(std::memory_order_acquire) == seat_) [[likely]] {
          return;
        }
        seat_->inside.store(nullptr, std::memory_order_release);
      }
      seat_ = nullptr;
      lock.lock_and_count();
    }
    Quickly(const Quickly&) = delete;
    Quickly& operator=(const Quickly&) = delete;
    [[gnu::always_inline]] ~Quickly() {
      if (seat_ != nullptr) [[likely]] {
        seat_->inside.store(nullptr, std::memory_order_release);
      } else {
        lock_.unlock();
      }
    }

   private:
    BiasedLock& lock_;
    Seat* seat_ = own_seat;
  };

  void lock() noexcept ABSL_NO_THREAD_SAFETY_ANALYSIS {
    spin_.lock();
    if (regular_ != own_seat) [[unlikely]] {
      end_favour();
    }
  }
  void unlock() noexcept ABSL_NO_THREAD_SAFETY_ANALYSIS { spin_.unlock(); }

  [[nodiscard]] bool has_favourite() const noexcept { return favourite_ != nullptr; }

 private:
  /// That of every thread that has none. It is never the favourite.
  static Seat no_seat;
  [[gnu::tls_model("initial-exec")]] static inline thread_local Seat* own_seat = &no_seat;

  static void take_seat() noexcept;
  void lock_and_count() noexcept;
  void end_favour() noexcept;

  std::atomic<Seat*> favourite_{nullptr};
  SpinLock spin_;
  /// The rest is guarded by `spin_`. The favourite, if there is one, is also the regular.
  Seat* regular_ = nullptr;
  std::uint32_t streak_ = 0;
  /// Doubles with each barrier, so that they stay rare.
  std::uint32_t streak_to_favour_ = 1024;
};

}  // namespace weir::detail

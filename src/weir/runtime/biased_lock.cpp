#include <weir/runtime/biased_lock.hpp>

#include <linux/membarrier.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <thread>

namespace weir::detail {
namespace {

constexpr std::uint32_t longest_streak = 1U << 17U;

bool membarrier(int command) noexcept { return syscall(SYS_membarrier, command, 0, 0) == 0; }

/// As the library loads, since registering takes milliseconds once there are other threads.
std::atomic<bool> has_barrier{membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED)};

void barrier_on_all_cores() noexcept {
  if (membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED)) return;
  // A sandbox has closed since. A scheduler tick is such a barrier too, and this spans several.
  has_barrier = false;
  std::this_thread::sleep_for(std::chrono::milliseconds{50});
}

}  // namespace

constinit BiasedLock::Seat BiasedLock::no_seat;

void BiasedLock::take_seat() noexcept {
  static std::array<Seat, 256> seats;
  static pthread_key_t at_thread_exit;
  static const bool has_key = pthread_key_create(&at_thread_exit, [](void* seat) {
                                own_seat = &no_seat;
                                static_cast<Seat*>(seat)->is_taken = false;
                              }) == 0;
  if (!has_key) return;
  for (Seat& seat : seats) {
    if (seat.is_taken || seat.is_taken.exchange(true)) continue;
    if (pthread_setspecific(at_thread_exit, &seat) == 0) {
      own_seat = &seat;
    } else {
      seat.is_taken = false;
    }
    return;
  }
}

void BiasedLock::lock_and_count() noexcept {
  lock();
  if (++streak_ < streak_to_favour_ || !has_barrier) return;
  streak_ = 0;
  // Threads with no seat look alike, so a streak counts only once it has a name.
  if (own_seat == &no_seat) return take_seat();
  favourite_.store(own_seat, std::memory_order_relaxed);
}

void BiasedLock::end_favour() noexcept {
  regular_ = own_seat;
  streak_ = 0;
  const Seat* seat = favourite_.load(std::memory_order_relaxed);
  if (seat == nullptr) return;
  favourite_ = nullptr;
  streak_to_favour_ = std::min(2 * streak_to_favour_, longest_streak);
  // After this, either that thread will see that it is out of favour, or its seat shows it inside.
  barrier_on_all_cores();
  for (unsigned round = 0; seat->inside.load(std::memory_order_acquire) == this; ++round) {
    back_off(round);
  }
}

}  // namespace weir::detail

#include <weir/pools/graveyard.hpp>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <vector>

#include <weir/pools/trim.hpp>
#include <weir/runtime/error.hpp>

namespace weir::detail {
namespace {

using namespace std::chrono_literals;

class Graveyard {
 public:
  /// Never destroyed. The child of a fork gets its own, since this one's lock may be held.
  static Graveyard& get() {
    static std::atomic<Graveyard*> present{new Graveyard};
    Graveyard* known = present;
    if (known->birth_.is_this_process()) return *known;
    std::unique_ptr<Graveyard> made{new Graveyard};
    made->inherited_ = known;
    return present.compare_exchange_strong(known, made.get()) ? *made.release() : *known;
  }

  void add(std::shared_ptr<HeapState> heap) {
    [[maybe_unused]] static const int stops_at_exit = std::atexit([] { get().stop(); });
    const std::lock_guard guard{mutex_};
    heaps_.push_back(std::move(heap));
    pause_ = shortest_pause;
    changed_.notify_all();
    if (is_tended_ || is_stopped_) return;
    std::thread{[this] { tend(); }}.detach();
    is_tended_ = true;
  }

  bool sweep() {
    std::unique_lock guard{mutex_};
    std::vector<std::shared_ptr<HeapState>> heaps = heaps_;
    guard.unlock();
    bool released = false;
    for (const auto& heap : heaps) {
      try {
        released |= trim(*heap, 0, Patience::poll) != 0;
      } catch (const std::exception&) {  // It was reported at the burial, and is tried again.
      }
    }
    guard.lock();
    std::erase_if(heaps_, [](const auto& heap) { return heap->backing.held() == 0; });
    guard.unlock();
    return released;
  }

 private:
  static constexpr std::chrono::milliseconds shortest_pause = 1ms;
  static constexpr std::chrono::milliseconds longest_pause = 1s;

  void tend() {
    std::unique_lock guard{mutex_};
    const auto is_waiting = [](const auto& heap) {
      return !heap->commons.tickets().empty() || heap->arenas.idle_bytes() != 0;
    };
    while (!is_stopped_ && std::ranges::any_of(heaps_, is_waiting)) {
      changed_.wait_for(guard, pause_);
      pause_ = std::min(2 * pause_, longest_pause);
      if (is_stopped_) break;
      guard.unlock();
      reporting([this] { sweep(); });
      guard.lock();
    }
    is_tended_ = false;
    changed_.notify_all();
  }

  /// The thread must be out of the driver before that shuts down.
  void stop() {
    std::unique_lock guard{mutex_};
    is_stopped_ = true;
    changed_.notify_all();
    changed_.wait(guard, [this] { return !is_tended_; });
  }

  Birth birth_;
  Graveyard* inherited_ = nullptr;  // keeps it reachable, for leak checkers
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::shared_ptr<HeapState>> heaps_;
  std::chrono::milliseconds pause_ = shortest_pause;
  bool is_tended_ = false;
  bool is_stopped_ = false;
};

}  // namespace

void bury(std::unique_ptr<HeapState> heap) noexcept {
  if (const std::size_t live = heap->ledger.live(); live != 0) {
    reporting([&] {
      throw Error{"a `" + heap->traits().name + "` resource was destroyed with " +
                  format_bytes(live) +
                  " still allocated. Those pages are leaked, so that no "
                  "pointer dangles. Free every block first, or use Buffers"};
    });
  }
  reporting([&] {
    heap->lanes.retire_all();
    trim(*heap, 0, Patience::insist);
  });
  if (heap->backing.held() == 0) return;
  HeapState* waiting = heap.release();  // If it cannot be added, leaking it is the safe thing.
  reporting([&] {
    Graveyard::get().add({waiting, [](HeapState* gone) {
                            if (gone->backing.held() == 0) delete gone;
                          }});
  });
}

bool sweep_graveyard() { return Graveyard::get().sweep(); }

}  // namespace weir::detail

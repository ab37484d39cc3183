#include <weir/pools/backlog.hpp>

#include <absl/cleanup/cleanup.h>

#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <set>
#include <thread>
#include <utility>

namespace weir::detail {

using namespace std::chrono_literals;

/// What destroyed backlogs have left. Its thread runs only while there is any.
class Orphans {
 public:
  static void adopt(Backlog& dying) {
    static auto* const instance = new Orphans;
    // Registered after the driver's handlers, so the thread is out of it before it shuts down.
    [[maybe_unused]] static const int stops_at_exit = std::atexit([] { instance->stop(); });
    instance->add(dying);
  }

 private:
  static constexpr std::chrono::milliseconds shortest_pause = 1ms;
  static constexpr std::chrono::milliseconds longest_pause = 1s;

  void add(Backlog& dying) {
    const std::lock_guard guard{mutex_};
    backlog_.take_over(dying);
    pause_ = shortest_pause;
    changed_.notify_all();
    if (is_tended_ || is_stopped_) return;
    std::thread{[this] { tend(); }}.detach();
    is_tended_ = true;
  }

  void tend() {
    std::unique_lock guard{mutex_};
    while (!is_stopped_ && backlog_.size() != 0) {
      changed_.wait_for(guard, pause_);
      pause_ = std::min(2 * pause_, longest_pause);
      if (is_stopped_) break;
      guard.unlock();
      try {
        backlog_.collect();
      } catch (const std::exception&) {  // It is tried again.
      }
      guard.lock();
    }
    is_tended_ = false;
    changed_.notify_all();
  }

  void stop() {
    if (!backlog_.birth_.is_this_process()) return;
    std::unique_lock guard{mutex_};
    is_stopped_ = true;
    changed_.notify_all();
    changed_.wait(guard, [this] { return !is_tended_; });
  }

  Backlog backlog_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::chrono::milliseconds pause_ = shortest_pause;
  bool is_tended_ = false;
  bool is_stopped_ = false;
};

Backlog::~Backlog() {
  if (!birth_.may_clean_up()) {
    abandon(new (std::nothrow) std::list<Entry>{std::move(entries_)});
    return;
  }
  reporting([this] { collect(); });
  if (!entries_.empty()) reporting([this] { Orphans::adopt(*this); });
}

void Backlog::add(Fences fences, std::size_t bytes, std::function<void()> release) {
  std::list<Entry> entry;
  entry.push_back({std::move(fences), bytes, std::move(release)});
  const Locked locked{lock_};
  entries_.splice(entries_.end(), entry);
  bytes_ += bytes;
}

void Backlog::take_over(Backlog& other) {
  const Locked locked{lock_};
  const Locked other_locked{other.lock_};
  entries_.splice(entries_.end(), other.entries_);
  bytes_ += other.bytes_.exchange(0);
}

std::size_t Backlog::size() const {
  const Locked locked{lock_};
  return entries_.size();
}

Fences Backlog::fences() const {
  Fences all;
  const Locked locked{lock_};
  for (const Entry& entry : entries_)
    all.insert(all.end(), entry.fences.begin(), entry.fences.end());
  return all;
}

bool Backlog::run_oldest() {
  std::list<Entry> taken;
  {
    const Locked locked{lock_};
    if (entries_.empty()) return false;
    taken.splice(taken.end(), entries_, entries_.begin());
  }
  absl::Cleanup put_back = [&] {
    const Locked locked{lock_};
    entries_.splice(entries_.end(), taken);
  };
  if (!poll_all(taken.front().fences)) return false;
  taken.front().release();
  std::move(put_back).Cancel();
  bytes_ -= taken.front().bytes;
  return true;
}

void Backlog::step() {
  while (run_oldest()) {
  }
}

bool Backlog::collect() {
  for (const FencePtr& fence : fences()) fence->insist();
  bool any = false;
  for (std::size_t left = size(); left != 0; --left) any |= run_oldest();
  return any;
}

bool Backlog::wait_and_collect() {
  for (const FencePtr& fence : fences()) fence->synchronize();
  return collect();
}

void Backlog::drain() {
  std::set<Context*> contexts;
  for (const FencePtr& fence : fences()) contexts.insert(fence->context());
  contexts.erase(nullptr);
  for (Context* context : contexts) context->synchronize();
  collect();
}

}  // namespace weir::detail

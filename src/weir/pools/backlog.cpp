#include <weir/pools/backlog.hpp>

#include <absl/cleanup/cleanup.h>

#include <memory>
#include <set>
#include <utility>

#include <weir/pools/chores.hpp>

namespace weir::detail {

Backlog::~Backlog() {
  // Dropping an entry can release its memory, so those that nobody takes over are leaked.
  const absl::Cleanup leak_rest = [this]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    alignas(std::list<Entry>) std::byte never_destroyed[sizeof(std::list<Entry>)];
    new (never_destroyed) std::list<Entry>{std::move(entries_)};
  };
  if (!birth_.may_clean_up()) {
    abandon(new (std::nothrow) std::list<Entry>{std::move(entries_)});
    return;
  }
  reporting([this] { collect(); });
  if (entries_.empty()) return;
  reporting([this] {
    const auto heir = std::make_shared<Backlog>();
    heir->take_over(*this);
    add_chore([heir] {
      return Progress{heir->run_ready(), heir->bytes() == 0 && heir->size() == 0};
    });
  });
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
  return run_ready();
}

bool Backlog::run_ready() {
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

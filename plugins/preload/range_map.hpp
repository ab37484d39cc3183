#pragma once

#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "pools/pages/range.hpp"
#include "runtime/support/spin_lock.hpp"

namespace weir::preload {

/// Values with a member `range`, of which no two overlap. Thread-safe. What it removes is returned,
/// so that no destructor runs under its lock.
template <class Value>
class RangeMap {
 public:
  /// Returns those that it replaces.
  std::vector<Value> insert(Value value) {
    const detail::Range range = value.range;
    std::vector<Value> replaced;
    const detail::Locked locked{lock_};
    auto next = by_end_.upper_bound(range.start);
    for (; next != by_end_.end() && next->second.range.start < range.end;
         next = by_end_.erase(next))
      replaced.push_back(std::move(next->second));
    by_end_.emplace_hint(next, range.end, std::move(value));
    return replaced;
  }

  /// The one that contains `address`.
  [[nodiscard]] std::optional<Value> find(detail::Address address) const {
    const detail::Locked locked{lock_};
    const auto found = by_end_.upper_bound(address);
    if (found == by_end_.end() || found->second.range.start > address) return {};
    return found->second;
  }

  /// Removes the one that has this range and `id`.
  std::optional<Value> take(detail::Range range, std::uint64_t id) {
    const detail::Locked locked{lock_};
    const auto found = by_end_.find(range.end);
    if (found == by_end_.end() || found->second.id != id) return {};
    return std::move(by_end_.extract(found).mapped());
  }

  [[nodiscard]] std::vector<Value> list() const {
    std::vector<Value> all;
    const detail::Locked locked{lock_};
    for (const auto& [end, value] : by_end_) all.push_back(value);
    return all;
  }

 private:
  mutable detail::SpinLock lock_;
  std::map<detail::Address, Value> by_end_ ABSL_GUARDED_BY(lock_);
};

}  // namespace weir::preload

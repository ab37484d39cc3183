#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include <weir/pools/lanes.hpp>

namespace weir::detail {

/// Counts live bytes and their peak with no counter that all streams write. The gap between the two
/// is spread over the lanes as credit: a free adds to its lane's, and an allocation spends it. Only
/// a lane that runs out comes here, and the peak rises only if no other has credit to spare.
class Ledger {
 public:
  explicit Ledger(const Lanes& lanes) : lanes_{lanes} {}

  /// For a lane whose credit has turned negative. Hold no lock.
  void cover(Lane& debtor) noexcept;
  /// For a free that goes to no lane.
  void add_credit(std::size_t bytes) noexcept;

  [[nodiscard]] std::size_t live() const;
  [[nodiscard]] std::size_t peak() const noexcept { return static_cast<std::size_t>(peak_.load()); }
  void reset_peak();

  /// The peak, but never reset: growth follows it, and must not change with who reads statistics.
  [[nodiscard]] std::size_t demand() const noexcept {
    return std::max(earlier_peak_.load(), peak());
  }

 private:
  const Lanes& lanes_;
  mutable SpinLock lock_;
  std::int64_t spare_ ABSL_GUARDED_BY(lock_) = 0;
  std::atomic<std::int64_t> peak_{0};
  std::atomic<std::size_t> earlier_peak_{0};
};

}  // namespace weir::detail

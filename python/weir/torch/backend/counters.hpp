#pragma once

#include <weir/pools/statistics.hpp>

#include "common.hpp"

namespace weir::pytorch {

/// One GPU's figures, as PyTorch reports them.
class Counters {
 public:
  enum class Sign { add, remove };

  void count_block(Sign sign, std::size_t size, std::size_t requested);
  /// Memory that is `foreign` came from a user's allocator, so the heap does not count it.
  void count_segment(Sign sign, std::size_t size, bool foreign);
  void count_retry() { ++stats_.num_alloc_retries; }
  void count_failure() { ++stats_.num_ooms; }
  void count_wait() { ++stats_.num_sync_all_streams; }

  [[nodiscard]] std::size_t allocated() const {
    return static_cast<std::size_t>(stats_.allocated_bytes.front().current);
  }
  caching::DeviceStats read(const Statistics& heap);
  void reset_peaks();
  void reset_totals(const Statistics& heap);

 private:
  template <class Action>
  void for_each(const Action& action);

  caching::DeviceStats stats_;
  c10::CachingAllocator::Stat foreign_;
  std::size_t earlier_mappings_ = 0;
};

}  // namespace weir::pytorch

#pragma once

#include "common.hpp"
#include "plugins/frameworks/reserved_memory.hpp"

namespace weir::pytorch {

/// One GPU's figures, as PyTorch reports them.
class Counters {
 public:
  enum class Sign { add, remove };
  using Reserved = detail::ReservedMemory::Figures;

  /// With totals that start at `earlier`.
  static c10::CachingAllocator::Stat bytes_since(const Reserved& earlier, const Reserved& now);
  static c10::CachingAllocator::Stat pages_since(const Reserved& earlier, const Reserved& now);

  [[gnu::always_inline]] void count_block(Sign sign, std::size_t size, std::size_t requested) {
    const std::size_t part = size <= largest_small_block ? small_part : large_part;
    change(stats_.allocation, part, sign, 1);
    change(stats_.allocated_bytes, part, sign, size);
    change(stats_.requested_bytes, part, sign, requested);
  }
  void count_retry() { ++stats_.num_alloc_retries; }
  void count_failure() { ++stats_.num_ooms; }
  void count_wait() { ++stats_.num_sync_all_streams; }

  [[nodiscard]] std::size_t allocated() const {
    return static_cast<std::size_t>(stats_.allocated_bytes.front().current);
  }
  [[nodiscard]] caching::DeviceStats read(const Reserved& reserved) const;
  void reset_peaks();
  void reset_totals(const Reserved& reserved);

 private:
  using StatType = c10::CachingAllocator::StatType;
  static constexpr auto whole = static_cast<std::size_t>(StatType::AGGREGATE);
  static constexpr auto small_part = static_cast<std::size_t>(StatType::SMALL_POOL);
  static constexpr auto large_part = static_cast<std::size_t>(StatType::LARGE_POOL);

  [[gnu::always_inline]] static void change(c10::CachingAllocator::StatArray& stats,
                                            std::size_t part, Sign sign, std::size_t amount) {
    if (sign == Sign::add) {
      stats[whole].increase(amount);
      stats[part].increase(amount);
    } else {
      stats[whole].decrease(amount);
      stats[part].decrease(amount);
    }
  }
  template <class Action>
  void for_each(const Action& action);

  caching::DeviceStats stats_;
  /// When the totals were last reset.
  Reserved earlier_;
};

}  // namespace weir::pytorch

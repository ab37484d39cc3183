#include "counters.hpp"

namespace weir::pytorch {
namespace {

using c10::CachingAllocator::Stat;
using c10::CachingAllocator::StatArray;
using c10::CachingAllocator::StatType;

Stat& part(StatArray& stats, StatType type) { return stats.at(static_cast<std::size_t>(type)); }

void change(Stat& stat, Counters::Sign sign, std::size_t amount) {
  sign == Counters::Sign::add ? stat.increase(amount) : stat.decrease(amount);
}

void change(StatArray& stats, Counters::Sign sign, bool is_small, std::size_t amount) {
  change(part(stats, StatType::AGGREGATE), sign, amount);
  change(part(stats, is_small ? StatType::SMALL_POOL : StatType::LARGE_POOL), sign, amount);
}

}  // namespace

void Counters::count_block(Sign sign, std::size_t size, std::size_t requested) {
  const bool is_small = size <= largest_small_block;
  change(stats_.allocation, sign, is_small, 1);
  change(stats_.allocated_bytes, sign, is_small, size);
  change(stats_.requested_bytes, sign, is_small, requested);
}

void Counters::count_segment(Sign sign, std::size_t size, bool foreign) {
  change(stats_.segment, sign, false, 1);
  if (foreign) change(foreign_, sign, size);
}

caching::DeviceStats Counters::read(const Statistics& heap) {
  Stat& reserved = part(stats_.reserved_bytes, StatType::AGGREGATE);
  const std::int64_t rise =
      static_cast<std::int64_t>(heap.held_bytes) + foreign_.current - reserved.current;
  change(reserved, rise > 0 ? Sign::add : Sign::remove, static_cast<std::size_t>(std::abs(rise)));
  reserved.peak = static_cast<std::int64_t>(heap.peak_held_bytes) + foreign_.peak;
  part(stats_.reserved_bytes, StatType::LARGE_POOL) = reserved;
  stats_.active = stats_.allocation;
  stats_.active_bytes = stats_.allocated_bytes;
  stats_.num_device_alloc = static_cast<std::int64_t>(heap.pages_mapped - earlier_mappings_);
  stats_.max_split_size = -1;
  return stats_;
}

template <class Action>
void Counters::for_each(const Action& action) {
  for (StatArray* stats : {&stats_.allocation, &stats_.segment, &stats_.allocated_bytes,
                           &stats_.reserved_bytes, &stats_.requested_bytes}) {
    for (Stat& stat : *stats) action(stat);
  }
  action(foreign_);
}

void Counters::reset_peaks() {
  for_each([](Stat& stat) { stat.reset_peak(); });
}

void Counters::reset_totals(const Statistics& heap) {
  read(heap);
  for_each([](Stat& stat) { stat.reset_accumulated(); });
  stats_.num_alloc_retries = stats_.num_ooms = stats_.num_sync_all_streams = 0;
  earlier_mappings_ = heap.pages_mapped;
}

}  // namespace weir::pytorch

#include "pools/heap/refill.hpp"

#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <mutex>
#include <utility>

#include <weir/runtime/error.hpp>

#include "pools/heap/device_wait.hpp"
#include "pools/heap/merge.hpp"
#include "pools/heap/trim.hpp"
#include "pools/out_of_memory.hpp"
#include "runtime/support/deferred_tasks.hpp"

namespace weir::detail {

Placement Refill::run(StreamKey previous) {
  if (const Placement found = with_memory_to_spare(previous)) return found;
  if (request_.size > minus_or_zero(heap_.backing.ceiling(), heap_.usage.live())) fail();

  if (!could_fit()) run_deferred_tasks();
  if (!could_fit()) {
    // No wait can help, so only the driver is asked once more.
    release_from_siblings();
    set_pressure(Pressure::last_resort);
    const std::shared_lock gate{heap_.gate};
    if (const Placement found = attempt(&Placer::stitch_or_grow)) return found;
  } else if (const Placement found = when_full()) {
    return found;
  } else if (release_from_siblings()) {
    const std::shared_lock gate{heap_.gate};
    if (const Placement grown = attempt(&Placer::stitch_or_grow)) return grown;
  }
  if (const Placement found = could_fit() ? as_last_resort() : Placement{}) return found;
  fail();
}

bool Refill::release_from_siblings() {
  const bool may_wait =
      (stream_.handle() == nullptr || stream_.can_wait()) && !has_capturing_stream(heap_);
  return heap_.backing.budget().release_from_others(&heap_, request_.size, may_wait);
}

bool Refill::could_fit() const {
  const std::size_t idle = minus_or_zero(heap_.backing.held(), heap_.usage.live());
  return request_.size <= idle || request_.size - idle <= heap_.backing.source().available();
}

Placement Refill::with_memory_to_spare(StreamKey previous) {
  std::shared_lock gate{heap_.gate};
  heap_.arenas.collect_finished();
  if (previous != 0 && placer_.may_stitch() && cache_.reuse == Reuse::in_stream_order) {
    takes_all_clean_ = heap_.transfers.follow_thread(cache_, previous, placer_.portion().ranges);
  }
  if (const Placement found = attempt(&Placer::by_history)) return found;
  if (const Placement found = from_own_frees()) return found;
  if (const Placement found = from_central()) return found;
  if (request_.size > heap_.backing.ceiling()) fail();

  const std::size_t excess = placer_.excess_after_growth();
  if (const Placement found = excess == 0 ? attempt(&Placer::grow) : Placement{}) return found;
  if (const Placement found = from_donors()) return found;
  const bool has_too_much = excess > parameters::size_class_margin || heap_.growth.is_initial();
  if (has_too_much && !placer_.can_stitch()) {
    if (const Placement found = from_other_class()) return found;
  }
  if (excess != 0 && !heap_.stitches() && heap_.traits().attributes.host_accessible) {
    if (const Placement found = from_merged_extents(gate)) return found;
  }
  if (!heap_.stitches() &&
      heap_.growth.has_stale_extents(heap_.usage.demand() + heap_.central.pending_bytes())) {
    gate.unlock();
    trim(heap_, 0, Unfinished::skip);
    gate.lock();
  }
  return attempt(&Placer::stitch_or_grow);
}

Placement Refill::when_full() {
  set_pressure(Pressure::full);
  {
    const std::shared_lock gate{heap_.gate};
    if (const Placement found = from_every_cache()) return found;
    if (const Placement found = after_gpu_waits()) return found;
  }
  if (const Placement found = cache_.is_ordered() ? Placement{} : after_host_waits()) return found;

  if (!heap_.has_device_fences) return {};
  const std::size_t gain =
      heap_.transfers.unreachable_bytes(&cache_) + heap_.central.pending_bytes(needs_device_wait);
  if ((gain < request_.size && !heap_.views.is_full()) || !wait_for_frameworks(heap_, stream_)) {
    return {};
  }
  const std::shared_lock gate{heap_.gate};
  return from_every_cache();
}

Placement Refill::as_last_resort() {
  set_pressure(Pressure::last_resort);
  bool has_waited_for_device = false;
  for (int round = 0; round < parameters::last_resort_rounds; ++round) {
    const std::size_t room = heap_.backing.budget().room();
    {
      const std::unique_lock gate{heap_.gate};
      if (const Placement found = from_everything()) return found;
      if (const Placement found = after_gpu_waits()) return found;
    }
    bool has_changed = !heap_.central.tickets().empty();
    if (const Placement found = after_host_waits()) return found;
    if (!has_waited_for_device && heap_.has_device_fences) {
      has_waited_for_device = wait_for_frameworks(heap_, stream_);
      if (has_waited_for_device) continue;
    }
    // Separate extents must go before a larger one can come.
    if (!heap_.stitches()) {
      if (cache_.is_raw) heap_.transfers.fence(cache_, stream_.handle());
      has_changed |= trim(heap_, 0, Unfinished::wait) != 0;
    }
    has_changed |= run_deferred_tasks();
    has_changed |= release_from_siblings();
    if (!has_changed && heap_.backing.budget().room() <= room) break;
  }
  return {};
}

Placement Refill::from_own_frees() {
  if (cache_.reuse == Reuse::after_event) {
    bool has_frees = false;
    {
      const Locked locked{cache_.lock};
      has_frees = cache_.is_unsealed();
    }
    if (has_frees) heap_.transfers.fence(cache_, stream_.handle());
  }
  heap_.central.poll();
  while (const std::optional<Batch> own = heap_.central.take_from(cache_.key)) {
    if (const Placement found = placer_.fit(own->ranges, true)) return found;
  }
  return {};
}

Placement Refill::from_central() {
  Portion portion = placer_.portion();
  Ranges clean;
  if (takes_all_clean_) {
    portion.least = unit;  // Even the smallest hole may join two others.
  } else if (placer_.may_stitch()) {
    // What it took beyond its need would be behind this stream's next fence.
    const std::size_t size = request_.with_padding();
    clean = heap_.central.take_clean(placer_.size_class(), {size, size, portion.ranges});
  }
  if (clean.empty()) clean = heap_.central.take_clean(placer_.size_class(), portion);
  if (const Placement found = placer_.fit(clean)) return found;
  if (clean.empty() || placer_.may_stitch() || portion.least >= request_.with_padding()) return {};
  portion.least = request_.with_padding();  // That range was not aligned.
  return placer_.fit(heap_.central.take_clean(placer_.size_class(), portion));
}

Placement Refill::from_donors() {
  // Threads whose small blocks lay side by side would share cache lines of the block table.
  Portion portion = placer_.portion();
  if (placer_.size_class() == small_class) portion.least = portion.bytes;
  for (std::size_t probe = 0; probe < parameters::probes; ++probe) {
    if (!heap_.transfers.visit_donor(placer_.size_class(), portion, &cache_)) break;
    if (const Placement found = from_central()) return found;
  }
  return {};
}

Placement Refill::from_other_class() {
  const SizeClass other = other_than(placer_.size_class());
  const std::size_t page = heap_.backing.granularity();
  // A range of twice the largest page has a whole one, wherever it starts.
  const std::size_t bytes = std::max(request_.size, 2 * std::max(page, parameters::largest_page));
  const Portion portion{std::max(page, placer_.portion().least), bytes, placer_.portion().ranges};
  for (std::size_t probe = 0; probe < parameters::probes; ++probe) {
    if (change_size_class(heap_, heap_.central.take_clean(other, portion), placer_.size_class())) {
      const Placement found = from_central();
      return found ? found : attempt(&Placer::stitch_or_grow);
    }
    if (!heap_.transfers.visit_donor(other, portion, nullptr)) break;
  }
  return {};
}

Placement Refill::from_merged_extents(std::shared_lock<std::shared_mutex>& gate) {
  // The parts of an extent join only in one free set, and the request may fit once they have.
  // Pinning more memory would cost far more than this walk.
  heap_.transfers.flush(placer_.size_class(), {}, nullptr);
  heap_.central.poll();
  if (const Placement found = from_central()) return found;
  const Backing& backing = heap_.backing;
  if (placer_.size_class() != large_class || !backing.source().can_merge(backing.held())) return {};
  const std::size_t size = request_.likely_fit();
  const std::size_t page = backing.granularity();
  const Portion holes{page, unlimited, parameters::batch_ranges + size / page};
  try {
    if (!merge_extents(heap_, heap_.central.take_clean(large_class, holes), size, gate)) return {};
  } catch (const OutOfMemory& error) {
    refusal_ = error.what();
  }
  return from_central();
}

Placement Refill::from_every_cache() {
  const Portion portion = placer_.portion();
  heap_.transfers.flush(placer_.size_class(), {portion.least, unlimited, portion.ranges}, &cache_);
  heap_.central.poll_all();
  if (const Placement found = from_own_frees()) return found;
  if (const Placement found = from_central()) return found;
  if (const Placement found = attempt(&Placer::stitch_or_grow)) return found;
  if (const Placement found = from_other_class()) return found;
  return placer_.in_part_of_large_page();
}

Placement Refill::from_everything() {
  heap_.backing.retry_cleanup();
  heap_.arenas.collect_finished();
  heap_.transfers.flush_all(&cache_);
  heap_.central.poll_all();
  if (const Placement found = from_own_frees()) return found;
  Ranges clean = heap_.central.take_clean(large_class, {});
  append(clean, heap_.central.take_clean(small_class, {}));
  return with(clean, false);
}

Placement Refill::with(std::span<const Range> more, bool is_unfenced) {
  if (const Placement found = placer_.fit(more, is_unfenced)) return found;
  const Placement found = attempt(&Placer::stitch_or_grow);
  return found || !is_last_resort_ ? found : attempt(&Placer::in_other_class);
}

std::vector<CentralFreeList::Ticket> Refill::worth_waiting_for() const {
  std::vector<CentralFreeList::Ticket> tickets = heap_.central.tickets();
  std::erase_if(tickets, [&](const auto& ticket) {
    const Range range = ticket.largest_range;
    return !is_last_resort_ && (range.size() < placer_.portion().least ||
                                heap_.blocks.size_class_at(range.start) != placer_.size_class());
  });
  std::stable_partition(tickets.begin(), tickets.end(), [&](const auto& ticket) {
    return ticket.largest_range.size() >= request_.size;
  });
  return tickets;
}

Placement Refill::after_gpu_waits() {
  if (!can_wait_on_gpu()) return {};
  for (const CentralFreeList::Ticket& ticket : worth_waiting_for()) {
    const bool can_wait = std::ranges::all_of(ticket.fences, [](const FencePtr& fence) {
      fence->force_record();
      return fence->poll() || fence->event() != nullptr;
    });
    if (!can_wait) continue;
    // What it took beyond its need would get this stream's fence next, and so chain the streams.
    const std::size_t enough = std::max(request_.with_padding(), parameters::first_slice);
    std::optional<Batch> batch = heap_.central.take(ticket.number, enough);
    if (!batch) continue;
    absl::Cleanup put_back = [&] { reporting([&] { heap_.central.add(std::move(*batch)); }); };
    const auto make_wait = [&](const FencePtr& fence) {
      return fence->make_wait(stream_.handle());
    };
    if (!std::ranges::all_of(batch->fences, make_wait)) continue;
    std::move(put_back).Cancel();
    const bool has_waited = !all_done(batch->fences);
    if (has_waited) ++heap_.handovers;
    if (const Placement found = with(batch->ranges, has_waited)) return found;
  }
  // Another thread's poll may have been first.
  return is_last_resort_ ? from_everything() : from_central();
}

Placement Refill::after_host_waits() {
  for (const CentralFreeList::Ticket& ticket : worth_waiting_for()) {
    const auto synchronize = [](const FencePtr& fence) { return fence->synchronize(); };
    if (!std::ranges::all_of(ticket.fences, synchronize)) continue;
    const std::shared_lock gate{heap_.gate};
    const std::optional<Batch> batch = heap_.central.take(ticket.number, unlimited);
    if (const Placement found = batch ? with(batch->ranges, false) : from_central()) return found;
  }
  return {};
}

void Refill::set_pressure(Pressure pressure) noexcept {
  placer_.set_pressure(pressure);
  is_last_resort_ = pressure == Pressure::last_resort;
}

Placement Refill::attempt(Placement (Placer::*place)()) {
  try {
    return (placer_.*place)();
  } catch (const OutOfMemory& error) {
    refusal_ = error.what();
    return {};
  }
}

void Refill::fail() const {
  const bool is_past_limit =
      refusal_.empty() &&
      request_.size > minus_or_zero(heap_.backing.ceiling(), heap_.usage.live()) &&
      heap_.backing.budget().limit() != unlimited;
  throw out_of_memory(heap_, request_.size,
                      is_past_limit
                          ? "it would pass the limit of " + format_bytes(heap_.backing.ceiling())
                          : refusal_);
}

}  // namespace weir::detail

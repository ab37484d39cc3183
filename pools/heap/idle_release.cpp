#include "pools/heap/idle_release.hpp"

#include <algorithm>
#include <thread>

#include "pools/heap/device_wait.hpp"
#include "pools/heap/trim.hpp"
#include "runtime/support/background.hpp"

namespace weir::detail {

void IdleRelease::end_period(HeapState& heap) {
  const std::size_t peak = heap.usage.take_period_peak();
  const std::size_t live = heap.usage.live();
  const std::size_t held = heap.backing.held();
  highest_peak_ = std::max(highest_peak_, peak);
  // A job that keeps its peak needs all that it holds, however far that is past its slack.
  const bool is_quiet = peak <= live;
  // The last release may have counted the pages of a request that was still being served.
  if (!is_quiet) last_ = {};
  const std::size_t keep = is_quiet ? 0 : heap.growth.with_slack(peak);
  const bool has_changed = is_quiet ? State{live, held} != last_ : keep < highest_peak_;
  const std::uint64_t graphs = graphs_gone();
  if (heap.is_asleep) return;
  if (!has_changed && graphs == graphs_gone_) {
    // Memory can become free with no change in the counts, as in a reclaim().
    if (is_quiet && held > live) trim(heap, 0, Unfinished::skip);
    return;
  }

  const int device = heap.traits().attributes.device;
  const bool needs_wait = heap.has_device_fences;
  if (needs_wait && held > std::max(keep, live) &&
      (has_capturing_stream(device) || !reclaim_unless_capturing(heap, device)))
    return;
  trim(heap, keep, Unfinished::record);
  heap.growth.reset();
  heap.usage.forget_demand(peak);
  // What is behind unfinished work is looked at again.
  if (!needs_wait && !heap.central.tickets().empty()) return;
  highest_peak_ = peak;
  graphs_gone_ = graphs;
  if (is_quiet) last_ = {live, heap.backing.held()};
}

void release_when_idle(const std::shared_ptr<HeapState>& heap,
                       std::chrono::duration<double> delay) {
  in_background([weak = std::weak_ptr{heap}, delay] {
    for (IdleRelease release; !weak.expired();) {
      std::this_thread::sleep_for(delay);
      reporting([&] {
        before_exit([&] {
          if (const std::shared_ptr<HeapState> alive = weak.lock()) release.end_period(*alive);
        });
      });
    }
  });
}

}  // namespace weir::detail

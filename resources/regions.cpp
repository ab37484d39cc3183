#include <weir/resources/regions.hpp>

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <mutex>
#include <utility>

#include <weir/runtime/error.hpp>

#include "pools/heap/gpu_heaps.hpp"
#include "pools/heap/sleep.hpp"
#include "resources/heap_access.hpp"
#include "resources/sleepers.hpp"

namespace weir {
namespace detail {
namespace {

using Heaps = std::vector<std::shared_ptr<HeapState>>;

struct Sleepers {
  static Sleepers& get() {
    static auto* const sleepers = new Sleepers;
    return *sleepers;
  }

  /// Held for the whole of a sleep or a wake.
  std::mutex one_at_a_time;
  SpinLock lock;
  /// The defaults that cannot sleep.
  std::vector<Resource> unable ABSL_GUARDED_BY(lock);
};

Heaps heaps_of(const std::vector<std::string>& names) {
  std::vector<const RegionInfo*> regions;
  for (const std::string& name : names) regions.push_back(&find_region(name));
  Heaps heaps = gpu_heaps();
  std::erase_if(heaps, [&](const auto& heap) {
    return !heap->stitches() || (!names.empty() && std::ranges::count(regions, heap->region) == 0);
  });
  return heaps;
}

void require_defaults_that_sleep() {
  Sleepers& sleepers = Sleepers::get();
  std::vector<Resource> unable;
  {
    const Locked locked{sleepers.lock};
    unable = sleepers.unable;
  }
  for (const Resource& resource : unable) {
    if (resource.statistics().live_bytes == 0) continue;
    throw NotSupported{
        absl::StrCat("the default resource `", resource.name(),
                     "` cannot sleep, and has no regions. That needs virtual memory: "
                     "use `device,stitch=true` in WEIR_CONF")};
  }
}

}  // namespace

void note_default(const Resource& resource) {
  const Heap* heap = heap_behind(resource);
  if (heap != nullptr && heap->stitches() && home_device(resource.attributes()) >= 0)
    return enable_regions(heap->state());
  Sleepers& sleepers = Sleepers::get();
  const Locked locked{sleepers.lock};
  if (std::ranges::count(sleepers.unable, resource) == 0) sleepers.unable.push_back(resource);
}

void keep_awake(const Resource& resource) {
  for (HeapState* state : heap_behind(resource)->states()) state->stays_awake = true;
}

}  // namespace detail

Region::Region(std::string_view name, const Options& options) : outer_{detail::thread_region} {
  const detail::RegionInfo& region = detail::open_region(name, options.keep);
  detail::note_region_use();
  detail::thread_region = &region;
}

Region::~Region() {
  if (thread_ == std::this_thread::get_id()) {
    detail::thread_region = outer_;
  } else {
    detail::warn("a Region must end on the thread that it began on, which is still inside it");
  }
}

void sleep(const std::vector<std::string>& regions) {
  const detail::DeferredReports after_the_lock;
  const std::lock_guard lock{detail::Sleepers::get().one_at_a_time};
  detail::Heaps heaps = detail::heaps_of(regions);
  detail::require_defaults_that_sleep();
  // Whatever refuses does so before any has gone to sleep.
  for (const auto& heap : heaps) detail::drain(*heap);
  for (const auto& heap : heaps) detail::require_unshared(*heap);
  if (std::erase_if(heaps, [](const auto& heap) { return heap->stays_awake.load(); }) != 0) {
    static std::atomic<bool> has_warned{false};
    if (!has_warned.exchange(true))
      detail::warn("memory stays on the GPU during a sleep, since the checking mode is on");
  }
  // Those that drop their contents go last, so that a lack of host memory loses nothing.
  std::stable_partition(heaps.begin(), heaps.end(), [](const auto& heap) {
    return !heap->region || heap->region->keeps_contents;
  });
  for (const auto& heap : heaps) detail::put_to_sleep(*heap);
}

void wake(const std::vector<std::string>& regions, const WakeOptions& options) {
  const detail::DeferredReports after_the_lock;
  const std::lock_guard lock{detail::Sleepers::get().one_at_a_time};
  detail::Heaps heaps = detail::heaps_of(regions);
  std::erase_if(heaps, [&](const auto& heap) {
    return !heap->is_asleep && (options.keep_host_copy || heap->host_copy.bytes() == 0);
  });
  for (const auto& heap : heaps) detail::drain(*heap);
  for (const auto& heap : heaps) {
    if (heap->is_asleep) detail::wake_up(*heap);
    if (!options.keep_host_copy) heap->host_copy.shrink();
  }
}

RegionStatistics region_statistics(std::string_view name) {
  RegionStatistics all;
  for (const auto& heap : detail::heaps_of({std::string{name}})) {
    (heap->is_asleep ? all.asleep_bytes : all.awake_bytes) += heap->usage.live();
    all.held_bytes += detail::minus_or_zero(heap->backing.held(), heap->backing.asleep());
    all.host_bytes += heap->host_copy.bytes();
  }
  return all;
}

}  // namespace weir

#include <weir/pools/lane.hpp>

#include <algorithm>

namespace weir::detail {

void Lane::accept(const Batch& batch) {
  if (!timeline) {
    fences.erase(std::remove_if(fences.begin(), fences.end(),
                                [](const FencePtr& fence) { return fence->is_done(); }),
                 fences.end());
    for (const FencePtr& fence : batch.fences) {
      if (!fence->is_done() && std::ranges::count(fences, fence) == 0) fences.push_back(fence);
    }
  }
  free().insert(batch.ranges);
}

Batch Lane::take_recent() {
  Batch batch{.origin = key, .ranges{recent.begin(), recent.end()}};
  recent.clear();
  recent_bytes = 0;
  return batch;
}

}  // namespace weir::detail

#include "plugins/preload/idle_memory.hpp"

#include <algorithm>

#include <weir/resources/default_resource.hpp>
#include <weir/runtime/held_stream.hpp>

#include "plugins/frameworks/framework.hpp"
#include "plugins/preload/contexts.hpp"
#include "plugins/preload/overrides.hpp"
#include "pools/pages/range.hpp"
#include "runtime/support/process.hpp"

namespace weir::preload {

bool release_idle_memory() {
  bool has_released = false;
  for (const int device : gpus_in_use()) {
    const Resource& resource = default_resource(Device{device});
    const std::size_t held = resource.statistics().held_bytes;
    resource.trim();
    // The last frees of a quiet stream have no event, and the program cannot call reclaim().
    if (resource.statistics().pending_bytes != 0 &&
        detail::reclaim_unless_capturing(resource, Device{device})) {
      resource.trim();
    }
    has_released |= resource.statistics().held_bytes < held;
  }
  return has_released;
}

CUresult get_memory_info(PFN_cuMemGetInfo_v3020 next, std::size_t* free, std::size_t* total) {
  const CUresult result = next(free, total);
  if (result != CUDA_SUCCESS || detail::process_is_exiting) return result;
  const detail::Context* context = as_primary_context(current_context());
  if (context == nullptr) return result;
  const Resource& resource = default_resource(Device{context->device()});
  if (detail::home_device(resource.attributes()) < 0) return result;
  using detail::minus_or_zero;
  const Statistics figures = resource.statistics();
  const std::size_t live =
      minus_or_zero(figures.live_bytes, figures.asleep_bytes + figures.spilled_bytes);
  if (free != nullptr) {
    *free = std::min(*free + minus_or_zero(figures.held_bytes, live),
                     minus_or_zero(figures.limit, live));
  }
  if (total != nullptr) *total = std::min(*total, figures.limit);
  return result;
}

CUresult create_page(PFN_cuMemCreate_v10020 next, CUmemGenericAllocationHandle* handle,
                     std::size_t bytes, const CUmemAllocationProp* properties,
                     unsigned long long flags) {
  return with_idle_memory(next, handle, bytes, properties, flags);
}

CUresult create_array(PFN_cuArrayCreate_v3020 next, CUarray* array,
                      const CUDA_ARRAY_DESCRIPTOR* shape) {
  return with_idle_memory(next, array, shape);
}

CUresult create_3d_array(PFN_cuArray3DCreate_v3020 next, CUarray* array,
                         const CUDA_ARRAY3D_DESCRIPTOR* shape) {
  return with_idle_memory(next, array, shape);
}

CUresult create_mipmapped_array(PFN_cuMipmappedArrayCreate_v5000 next, CUmipmappedArray* array,
                                const CUDA_ARRAY3D_DESCRIPTOR* shape, unsigned levels) {
  return with_idle_memory(next, array, shape, levels);
}

// A graph's own allocations get their memory in these two.

CUresult upload_graph(PFN_cuGraphUpload_v11010 next, CUgraphExec graph, CUstream stream) {
  return with_idle_memory(next, graph, stream);
}

CUresult launch_graph(PFN_cuGraphLaunch_v10000 next, CUgraphExec graph, CUstream stream) {
  return with_idle_memory(next, graph, stream);
}

}  // namespace weir::preload

#include <weir/resources/device_resource.hpp>

#include "pools/pages/extents.hpp"
#include "pools/pages/virtual_pages.hpp"
#include "resources/heap_access.hpp"

namespace weir {
namespace {

std::unique_ptr<detail::PageSource> source_for(Device device,
                                               const DeviceResource::Options& options) {
  if (options.stitch) {
    using enum detail::BlockSpan;
    return std::make_unique<detail::VirtualPages>(
        device, std::nullopt, options.pages, options.peers,
        detail::driver().is_preloaded ? one_allocation : several_pages);
  }
  if (options.pages != VirtualMemoryOptions{.rdma_if_supported = options.pages.rdma_if_supported}) {
    throw InvalidArgument{
        "with stitch=false there is no virtual memory, and so no granularity, handle type, RDMA "
        "flag or address hint. Leave those out"};
  }
  return std::make_unique<detail::DeviceExtents>("device,stitch=false", device, options.peers);
}

detail::HeapOptions heap_options(const DeviceResource::Options& options) {
  if (options.spill != 0 && options.spill < 2_MiB) {
    throw InvalidArgument{"`spill` needs at least one page of 2 MiB. Raise it, or leave it out"};
  }
  detail::HeapOptions heap = detail::HeapOptions::of(options);
  heap.spill = options.spill;
  heap.idle_delay = options.idle_delay;
  return heap;
}

}  // namespace

DeviceResource::DeviceResource(Device device, const Options& options)
    : Resource{std::make_shared<detail::HeapResource>(source_for(device, options),
                                                      heap_options(options))} {}

void DeviceResource::set_access(Device peer, Access access) const {
  detail::set_heap_access(*this, {peer, access});
}

}  // namespace weir

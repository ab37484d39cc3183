#include <weir/resources/device_resource.hpp>

#include <weir/pools/virtual_pages.hpp>
#include <weir/resources/heap_resource.hpp>

namespace weir {

DeviceResource::DeviceResource(Device device, const Options& options)
    : Resource{std::make_shared<detail::HeapResource>(
          std::make_unique<detail::VirtualPages>(device), options.limit, options.initial_size)} {}

}  // namespace weir

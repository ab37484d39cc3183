// Resources that cache nothing, so that tools such as compute-sanitizer see every block.
// Giving a block back to the driver waits for the whole device.
#pragma once

#include <vector>

#include <weir/pools/memory_options.hpp>
#include <weir/resources/resource.hpp>

namespace weir {

/// One cuMemAlloc for each block.
class WEIR_API PlainDeviceResource : public Resource {
 public:
  explicit PlainDeviceResource(Device device, const std::vector<Peer>& peers = {});
};

/// One cuMemHostAlloc for each block, which every GPU can use.
class WEIR_API PlainPinnedResource : public Resource {
 public:
  explicit PlainPinnedResource(Device device);
};

}  // namespace weir

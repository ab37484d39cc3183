#pragma once

#include <cstddef>

#include <weir/resources/resource.hpp>
#include <weir/runtime/device.hpp>

namespace weir {

/// The heap on a GPU's memory. Throws NotSupported if the device cannot carry it.
class WEIR_API DeviceResource : public Resource {
 public:
  struct Options {
    /// Held bytes never pass it.
    std::size_t limit = unlimited;
    /// Mapped at once, so that early requests need not grow the heap.
    std::size_t initial_size = 0;
  };

  explicit DeviceResource(Device device) : DeviceResource{device, Options{}} {}
  DeviceResource(Device device, const Options& options);
};

}  // namespace weir

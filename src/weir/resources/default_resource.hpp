#pragma once

#include <weir/resources/resource.hpp>
#include <weir/runtime/device.hpp>

namespace weir {

/// Until one is set it is the heap, made on first use, and unstitched if the device needs that.
/// A resource that has been a default is never destroyed, so its blocks and this reference stay
/// valid.
[[nodiscard]] WEIR_API const Resource& default_resource(Device device);

/// Blocks of the old one are still freed to the old one. Throws InvalidArgument for another GPU's
/// device memory.
WEIR_API void set_default_resource(Device device, const Resource& resource);

}  // namespace weir

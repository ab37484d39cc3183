#pragma once

#include <weir/runtime/device.hpp>
#include <weir/runtime/export.hpp>

namespace weir::detail {

/// For a framework that takes any GPU's memory to be that of cudaMalloc: it copies with cudaMemcpy,
/// and counts on cudaDeviceEnablePeerAccess for kernels. Default heaps are opened to the other
/// GPUs, now and later. A later one that some GPU has no path to uses cuMemAlloc instead. What
/// WEIR_CONF says comes first. It does not load the driver.
WEIR_API void open_default_heaps();

/// Whether weir, and not the user, has chosen stitch=false for that GPU's default heap.
bool has_fallen_back_to_extents(Device device);

}  // namespace weir::detail

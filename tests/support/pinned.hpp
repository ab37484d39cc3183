// Pinned memory for the helpers. It is never given back, because unpinning waits for the device.
#pragma once

#include <cstddef>

namespace weir::test {

/// Needs a HelperScope. The memory is zero unless it was recycled.
std::byte* take_pinned(std::size_t bytes);
/// Only for memory whose work is known to be complete.
void recycle_pinned(std::byte* memory, std::size_t bytes);

}  // namespace weir::test

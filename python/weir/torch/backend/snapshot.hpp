#pragma once

#include <vector>

#include "gpu.hpp"

namespace weir::pytorch {

/// Adds a GPU's memory as PyTorch's tools expect it: all of it, or that of the pool `only`.
/// Hold the lock.
void add_segments(std::vector<caching::SegmentInfo>& segments, const Gpu& gpu, const Books& books,
                  MempoolId_t only, std::size_t reserved);

}  // namespace weir::pytorch

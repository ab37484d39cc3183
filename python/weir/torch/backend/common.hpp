#pragma once

#include <c10/cuda/CUDACachingAllocator.h>
#include <torch/headeronly/version.h>

#include <memory>

#define WEIR_TORCH_SINCE(minor) (TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= (minor))

namespace weir::pytorch {

namespace caching = c10::cuda::CUDACachingAllocator;
using c10::DeviceIndex;
using c10::MempoolId_t;
using caching::TraceEntry;
/// A call stack, if PyTorch is recording them.
using Context = std::shared_ptr<c10::GatheredContext>;

inline constexpr MempoolId_t no_pool{0, 0};
/// PyTorch's own rounding and its bound on small blocks, so that its figures mean the same.
inline constexpr std::size_t block_step = 512;
inline constexpr std::size_t largest_small_block = 1U << 20U;

}  // namespace weir::pytorch

// The driver's pools that weir stands in for. They exist, and keep their settings, but stay empty.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "runtime/driver/driver.hpp"

namespace weir::preload {

struct Pool {
  void add(std::uint64_t bytes) noexcept;

  CUmemoryPool handle = nullptr;
  int device = 0;
  std::atomic<std::uint64_t> used{0};
  /// Each of the two peaks has a reset of its own.
  std::atomic<std::uint64_t> peak_used{0};
  std::atomic<std::uint64_t> peak_reserved{0};
};

/// Null unless it has plain memory of a GPU: no handle type, no largest size and no special usage.
std::shared_ptr<Pool> find_pool(CUmemoryPool handle);
/// The same for the one that cuMemAllocAsync takes from.
std::shared_ptr<Pool> find_current_pool(int device);

}  // namespace weir::preload

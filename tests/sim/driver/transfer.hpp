#pragma once

#include "sim/driver/scheduler.hpp"

namespace weir::sim {

/// Writes `count` elements of 1, 2 or 4 bytes.
Work fill_work(CUdeviceptr address, unsigned value, std::size_t element_size, std::size_t count);

}  // namespace weir::sim

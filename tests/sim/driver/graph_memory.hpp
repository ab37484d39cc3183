// The driver's own graph allocations. An address is fixed at capture, and is allocated from the
// launch of its allocation node until its free.
#pragma once

#include "sim/driver/pool.hpp"
#include "sim/driver/stream.hpp"

namespace weir::sim {

CUdeviceptr capture_allocation(Stream& stream, const Pool& pool, std::size_t bytes);
Work graph_free_work(const RegionPtr& region);
void free_graph_memory(Region& region);
/// Takes the physical memory for a launch, or refuses it.
void reserve_graph_memory(const std::vector<CUdeviceptr>& allocations, bool free_first);

}  // namespace weir::sim

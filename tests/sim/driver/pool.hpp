// The driver's memory pools.
//
// A block has its own addresses, and is handed out again for a request of the same size. Other
// requests take over the reserved bytes of idle blocks, as if the driver had remapped their pages.
#pragma once

#include <list>
#include <memory>

#include "sim/driver/address_space.hpp"

namespace weir::sim {

/// Pools and graphs take physical memory in multiples of this.
inline constexpr std::size_t pool_chunk = 32 * mebibyte;

struct Pool {
  struct FreedBlock {
    RegionPtr region;
    OpPtr free;  ///< Null if the free was not in stream order.
  };

  Pool(CUmemoryPool handle, const CUmemPoolProps& properties);

  [[nodiscard]] bool is_managed() const {
    return properties.allocType == CU_MEM_ALLOCATION_TYPE_MANAGED;
  }
  /// Gives back memory whose free the host has observed.
  void trim_to(std::size_t bytes);
  /// Forgets a freed block, and returns the next.
  std::list<FreedBlock>::iterator discard(std::list<FreedBlock>::iterator block);

  CUmemoryPool handle;
  CUmemPoolProps properties;
  std::uint64_t identity;                       ///< The same in every process that has the pool.
  std::optional<OwnFile> exporter;              ///< Set if it was imported, and so cannot allocate.
  std::map<std::size_t, CUdeviceptr> imported;  ///< Blocks, by their place in that file.
  std::shared_ptr<DeviceAccess> access = std::make_shared<DeviceAccess>();
  bool is_default = false;
  bool destroyed = false;
  int follows_events = 1;
  int opportunistic = 1;
  int adds_dependencies = 1;
  std::uint64_t release_threshold = 0;

  Charge reserved;
  std::size_t used = 0;
  std::size_t reserved_peak = 0;
  std::size_t used_peak = 0;
  std::list<FreedBlock> freed;  ///< Oldest first.
  std::size_t freed_bytes = 0;
};

const std::shared_ptr<Pool>& make_pool(const CUmemPoolProps& properties);
const std::shared_ptr<Pool>& pool_of(CUmemoryPool handle);
const std::shared_ptr<Pool>& default_pool(int device);
void return_to_pool(const RegionPtr& region, const OpPtr& free);
/// Trims every pool to its release threshold, as each synchronisation does.
void release_pool_excess();
std::size_t live_pools();

}  // namespace weir::sim

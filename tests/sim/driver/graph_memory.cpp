#include "sim/driver/graph_memory.hpp"

#include <algorithm>
#include <set>

#include "sim/driver/capture.hpp"
#include "sim/driver/entry.hpp"
#include "sim/driver/graph.hpp"

namespace weir::sim {
namespace {

// A device keeps what its graphs have needed until it is trimmed.
struct Account {
  explicit Account(int device) : reserved(on_device(device)) {}

  Charge reserved;
  std::size_t allocated = 0;
  std::size_t reserved_peak = 0;
  std::size_t used_peak = 0;
};

struct GraphMemory {
  std::map<int, Account> accounts;
  std::set<CUdeviceptr> claimed;
};

Account& account_of(int device) {
  return global<GraphMemory>().accounts.try_emplace(device, device).first->second;
}

void drop_if_unused(const Region& region) {
  const CUdeviceptr base = region.base;
  if (!region.allocated && !global<GraphMemory>().claimed.contains(base)) regions().erase(base);
}

// Keeps an address for as long as some graph can allocate it again.
struct Claim {
  explicit Claim(RegionPtr claimed) : region(std::move(claimed)) {
    global<GraphMemory>().claimed.insert(region->base);
  }
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;
  ~Claim() {
    global<GraphMemory>().claimed.erase(region->base);
    drop_if_unused(*region);
  }

  RegionPtr region;
};

void trim_graph_memory(CUdevice device) {
  Account& account = account_of(device);
  account.reserved.resize(round_up(account.allocated, pool_chunk));
}

void get_graph_attribute(CUdevice device, CUgraphMem_attribute attribute, void* out) {
  const Account& account = account_of(device);
  std::size_t bytes = account.reserved.bytes();
  if (attribute == CU_GRAPH_MEM_ATTR_USED_MEM_HIGH) bytes = account.used_peak;
  if (attribute == CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH) bytes = account.reserved_peak;
  put(static_cast<cuuint64_t*>(out), bytes);
}

void set_graph_attribute(CUdevice device, CUgraphMem_attribute attribute, void* value) {
  Account& account = account_of(device);
  const bool is_used = attribute == CU_GRAPH_MEM_ATTR_USED_MEM_HIGH;
  require(is_used || attribute == CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH);
  require(value != nullptr && *static_cast<cuuint64_t*>(value) == 0);
  (is_used ? account.used_peak : account.reserved_peak) = account.reserved.bytes();
}

const Exports graph_memory_exports{
    WEIR_SIM_CALL(cuDeviceGraphMemTrim, 11040, trim_graph_memory, plain),
    WEIR_SIM_CALL(cuDeviceGetGraphMemAttribute, 11040, get_graph_attribute, plain),
    WEIR_SIM_CALL(cuDeviceSetGraphMemAttribute, 11040, set_graph_attribute, plain),
};

}  // namespace

CUdeviceptr capture_allocation(Stream& stream, const Pool& pool, std::size_t bytes) {
  CUmemLocation location = pool.properties.location;
  require(is_device(location) || pool.is_managed(), CUDA_ERROR_NOT_SUPPORTED);
  if (!is_device(location)) location = on_device(stream.context->device);
  require(bytes <= device_at(location.id).memory.total, CUDA_ERROR_OUT_OF_MEMORY);
  const RegionPtr region = describe_region(Origin::graph, location, bytes);
  region->allocated = false;
  if (pool.is_managed()) {
    region->advice.emplace();
  } else {
    region->access = std::make_shared<DeviceAccess>(*pool.access);
  }
  place_region(region, pool.is_managed());
  graph_of(stream.capture->graph).allocations.push_back(region->base);
  capture_work(stream, {CU_GRAPH_NODE_TYPE_MEM_ALLOC,
                        [claim = std::make_shared<Claim>(region)](const OpPtr& op) {
                          Region& claimed = *claim->region;
                          claimed.allocated = true;
                          account_of(claimed.location.id).allocated += claimed.size;
                          touch_whole(*op, claimed);
                        }});
  return region->base;
}

Work graph_free_work(const RegionPtr& region) {
  return {CU_GRAPH_NODE_TYPE_MEM_FREE, [region](const OpPtr& op) {
            if (!region->allocated) {
              report(Fault::bad_access,
                     "a graph frees " + hex(region->base) + ", which is not allocated");
              return;
            }
            touch_whole(*op, *region);
            free_graph_memory(*region);
          }};
}

void free_graph_memory(Region& region) {
  region.allocated = false;
  account_of(region.location.id).allocated -= region.size;
  drop_if_unused(region);
}

void reserve_graph_memory(const std::vector<CUdeviceptr>& allocations, bool free_first) {
  std::map<int, std::size_t> needed;
  for (const CUdeviceptr address : allocations) {
    Region& region = *regions().at(address);
    require(free_first || !region.allocated);
    if (region.allocated) free_graph_memory(region);
    needed[region.location.id] += region.size;
  }
  for (const auto& [device, bytes] : needed) {
    Account& account = account_of(device);
    account.reserved.resize(
        std::max(account.reserved.bytes(), round_up(account.allocated + bytes, pool_chunk)));
    account.reserved_peak = std::max(account.reserved_peak, account.reserved.bytes());
    account.used_peak = std::max(account.used_peak, account.reserved.bytes());
  }
}

}  // namespace weir::sim

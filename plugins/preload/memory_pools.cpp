#include "plugins/preload/memory_pools.hpp"

#include <algorithm>
#include <cstring>
#include <map>
#include <span>

#include <weir/resources/default_resource.hpp>

#include "plugins/preload/contexts.hpp"
#include "plugins/preload/overrides.hpp"
#include "pools/pages/range.hpp"

namespace weir::preload {
namespace {

class PoolTable {
 public:
  static PoolTable& get() {
    static auto* const all = new PoolTable;
    return *all;
  }

  std::shared_ptr<Pool> find(CUmemoryPool handle) const {
    const detail::Locked locked{lock_};
    const auto found = pools_.find(handle);
    return found != pools_.end() ? found->second : nullptr;
  }
  std::shared_ptr<Pool> find_or_add(CUmemoryPool handle, int device) {
    const std::shared_ptr<Pool> made{new Pool{handle, device}};
    const detail::Locked locked{lock_};
    return pools_.emplace(handle, made).first->second;
  }
  void remove(CUmemoryPool handle) {
    const detail::Locked locked{lock_};
    pools_.erase(handle);
  }

 private:
  mutable detail::SpinLock lock_;
  std::map<CUmemoryPool, std::shared_ptr<Pool>> pools_ ABSL_GUARDED_BY(lock_);
};

CUmemoryPool ask_for_pool(const auto& call, int device) {
  const detail::RelaxedCapture relaxed;
  CUmemoryPool handle = nullptr;
  return call.unchecked(&handle, device) == CUDA_SUCCESS ? handle : nullptr;
}

bool can_decompress(int device) {
  int algorithms = 0;
  detail::driver().device_get_attribute.unchecked(
      &algorithms, CU_DEVICE_ATTRIBUTE_MEM_DECOMPRESS_ALGORITHM_MASK, device);
  return algorithms != 0;
}

CUmemoryPool default_pool_of(int device) {
  static const auto get_default = WEIR_OPTIONAL_CALL(cuDeviceGetDefaultMemPool, 11020);
  return ask_for_pool(get_default, device);
}

std::atomic<std::uint64_t>* counter_of(Pool& pool, CUmemPool_attribute attribute) {
  switch (attribute) {
    // The heap's idle memory is no pool's, and cuMemGetInfo already counts it as free.
    case CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT:
    case CU_MEMPOOL_ATTR_USED_MEM_CURRENT:
      return &pool.used;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH:
      return &pool.peak_reserved;
    case CU_MEMPOOL_ATTR_USED_MEM_HIGH:
      return &pool.peak_used;
    default:
      return nullptr;
  }
}

}  // namespace

void Pool::add(std::uint64_t bytes) noexcept {
  const std::uint64_t now = used += bytes;
  for (std::atomic<std::uint64_t>* peak : {&peak_used, &peak_reserved}) {
    std::uint64_t before = *peak;
    while (before < now && !peak->compare_exchange_weak(before, now)) {
    }
  }
}

std::shared_ptr<Pool> find_pool(CUmemoryPool handle) {
  if (std::shared_ptr<Pool> known = PoolTable::get().find(handle)) return known;
  for (int device = 0; handle != nullptr && device < detail::driver().device_count; ++device) {
    if (active_primary_context(device) != nullptr && default_pool_of(device) == handle)
      return PoolTable::get().find_or_add(handle, device);
  }
  return nullptr;
}

std::shared_ptr<Pool> find_current_pool(int device) {
  static const auto get_current = WEIR_OPTIONAL_CALL(cuDeviceGetMemPool, 11020);
  return find_pool(ask_for_pool(get_current, device));
}

CUresult create_pool(PFN_cuMemPoolCreate_v11020 next, CUmemoryPool* handle,
                     const CUmemPoolProps* properties) {
  const CUresult result = next(handle, properties);
  if (result != CUDA_SUCCESS) return result;
  // All bytes are compared, since a later CUDA may give a meaning to those that are reserved.
  const int device = properties->location.id;
  CUmemPoolProps plain{.allocType = CU_MEM_ALLOCATION_TYPE_PINNED};
  plain.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  plain.location.id = device;
  // RMM asks for this on every GPU, but it changes nothing on one that cannot decompress.
  if (properties->usage == CU_MEM_POOL_CREATE_USAGE_HW_DECOMPRESS && !can_decompress(device))
    plain.usage = properties->usage;
  if (std::memcmp(properties, &plain, sizeof plain) == 0)
    PoolTable::get().find_or_add(*handle, device);
  return result;
}

CUresult destroy_pool(PFN_cuMemPoolDestroy_v11020 next, CUmemoryPool handle) {
  // A default pool cannot be destroyed, and so keeps its counts.
  const std::shared_ptr<Pool> pool = PoolTable::get().find(handle);
  if (pool && default_pool_of(pool->device) != handle) PoolTable::get().remove(handle);
  return next(handle);
}

CUresult get_pool_attribute(PFN_cuMemPoolGetAttribute_v11020 next, CUmemoryPool handle,
                            CUmemPool_attribute attribute, void* value) {
  const CUresult result = next(handle, attribute, value);
  const std::shared_ptr<Pool> pool = PoolTable::get().find(handle);
  if (result != CUDA_SUCCESS || !pool) return result;
  if (const auto* counter = counter_of(*pool, attribute))
    *static_cast<cuuint64_t*>(value) += *counter;
  return result;
}

CUresult set_pool_attribute(PFN_cuMemPoolSetAttribute_v11020 next, CUmemoryPool handle,
                            CUmemPool_attribute attribute, void* value) {
  const CUresult result = next(handle, attribute, value);
  const std::shared_ptr<Pool> pool = PoolTable::get().find(handle);
  if (result != CUDA_SUCCESS || !pool) return result;
  // The driver accepts only the reset of a peak.
  if (auto* peak = counter_of(*pool, attribute)) *peak = pool->used.load();
  return result;
}

CUresult set_pool_access(PFN_cuMemPoolSetAccess_v11020 next, CUmemoryPool handle,
                         const CUmemAccessDesc* grants, std::size_t count) {
  const CUresult result = next(handle, grants, count);
  const std::shared_ptr<Pool> pool = result == CUDA_SUCCESS ? find_pool(handle) : nullptr;
  if (!pool) return result;
  // Access that is withdrawn stays, since other pools have the same pages.
  for (const CUmemAccessDesc& grant : std::span{grants, count}) {
    if (grant.location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
        grant.flags != CU_MEM_ACCESS_FLAGS_PROT_NONE) {
      grant_access(pool->device, grant.location.id);
    }
  }
  return result;
}

CUresult trim_pool(PFN_cuMemPoolTrimTo_v11020 next, CUmemoryPool handle, std::size_t keep) {
  const CUresult result = next(handle, keep);
  const std::shared_ptr<Pool> pool = PoolTable::get().find(handle);
  if (result != CUDA_SUCCESS || !pool) return result;
  const Resource& resource = default_resource(Device{pool->device});
  const std::size_t live = resource.statistics().live_bytes;
  resource.trim(live + std::min(detail::minus_or_zero(keep, pool->used), unlimited - live));
  return result;
}

}  // namespace weir::preload

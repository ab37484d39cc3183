// Advice and prefetches. They move nothing, and are remembered for the whole allocation.
#include <algorithm>

#include "sim/driver/address_space.hpp"
#include "sim/driver/capture.hpp"
#include "sim/driver/entry.hpp"

namespace weir::sim {
namespace {

Advice& advice_for(CUdeviceptr address, std::size_t bytes) {
  Region* region = region_at(address);
  require(region != nullptr && region->allocated && region->advice);
  require(bytes > 0 && bytes <= region->base + region->size - address);
  return *region->advice;
}

CUmemLocation checked_target(CUmemLocation location) {
  if (location.type == CU_MEM_LOCATION_TYPE_HOST) return on_host;
  if (location.type == CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT)
    return {CU_MEM_LOCATION_TYPE_HOST_NUMA, 0};
  check_location(location);
  require(!is_device(location) ||
              device_at(location.id).has(CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS),
          CUDA_ERROR_INVALID_DEVICE);
  return location;
}

int processor_of(CUmemLocation location) {
  if (location.type == CU_MEM_LOCATION_TYPE_INVALID) return CU_DEVICE_INVALID;
  return is_device(location) ? location.id : CU_DEVICE_CPU;
}

void prefetch(CUdeviceptr address, std::size_t bytes, CUmemLocation location, unsigned flags,
              CUstream handle) {
  Stream& stream = stream_for_work(handle);
  if (stream.capture) break_capture(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  require(flags == 0);
  checked_target(on_device(stream.context->device));
  const CUmemLocation target = checked_target(location);
  advice_for(address, bytes).last_prefetch = target;
  append(stream, {});
}

void advise(CUdeviceptr address, std::size_t bytes, CUmem_advise hint, CUmemLocation location) {
  Advice& advice = advice_for(address, bytes);
  switch (hint) {
    case CU_MEM_ADVISE_SET_READ_MOSTLY:
    case CU_MEM_ADVISE_UNSET_READ_MOSTLY:
      advice.read_mostly = hint == CU_MEM_ADVISE_SET_READ_MOSTLY;
      return;
    case CU_MEM_ADVISE_SET_PREFERRED_LOCATION:
      advice.preferred = checked_target(location);
      return;
    case CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION:
      advice.preferred = {};
      return;
    case CU_MEM_ADVISE_SET_ACCESSED_BY:
    case CU_MEM_ADVISE_UNSET_ACCESSED_BY: {
      require(is_device(location) || location.type == CU_MEM_LOCATION_TYPE_HOST);
      const int processor = processor_of(checked_target(location));
      std::erase(advice.accessed_by, processor);
      if (hint == CU_MEM_ADVISE_SET_ACCESSED_BY) advice.accessed_by.push_back(processor);
      return;
    }
  }
  refuse(CUDA_ERROR_INVALID_VALUE);
}

int value_of(const Advice& advice, CUmem_range_attribute attribute) {
  switch (attribute) {
    case CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY:
      return advice.read_mostly ? 1 : 0;
    case CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION:
      return processor_of(advice.preferred);
    case CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION_TYPE:
      return advice.preferred.type;
    case CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION_ID:
      return advice.preferred.id;
    case CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION:
      return processor_of(advice.last_prefetch);
    case CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_TYPE:
      return advice.last_prefetch.type;
    case CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_ID:
      return advice.last_prefetch.id;
    default:
      refuse(CUDA_ERROR_INVALID_VALUE);
  }
}

void get_range_attribute(void* out, std::size_t room, CUmem_range_attribute attribute,
                         CUdeviceptr address, std::size_t bytes) {
  const Advice& advice = advice_for(address, bytes);
  auto* values = static_cast<int*>(out);
  const std::size_t count = room / sizeof(int);
  require(values != nullptr && count > 0 && room % sizeof(int) == 0);
  if (attribute == CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY) {
    std::fill_n(values, count, CU_DEVICE_INVALID);
    std::copy_n(advice.accessed_by.begin(), std::min(count, advice.accessed_by.size()), values);
  } else {
    require(count == 1);
    *values = value_of(advice, attribute);
  }
}

const Exports managed_exports{
    WEIR_SIM_CALL(cuMemPrefetchAsync, 12020, prefetch, plain),
    WEIR_SIM_CALL(cuMemAdvise, 12020, advise, plain),
    WEIR_SIM_CALL(cuMemRangeGetAttribute, 8000, get_range_attribute, plain),
};

}  // namespace
}  // namespace weir::sim

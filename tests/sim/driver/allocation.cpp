// Memory that belongs to a context: plain, pinned, registered and managed. Frees wait for the
// device.
#include "sim/driver/address_space.hpp"
#include "sim/driver/entry.hpp"
#include "sim/driver/graph_memory.hpp"
#include "sim/driver/pool.hpp"

namespace weir::sim {
namespace {

RegionPtr owned_region(Origin origin, std::size_t bytes) {
  Context& context = working_context();
  const bool is_host = origin == Origin::pinned || origin == Origin::registered;
  RegionPtr region = describe_region(origin, is_host ? on_host : on_device(context.device), bytes);
  region->owner = &context;
  if (region->counted && origin != Origin::managed) region->charge.emplace(region->location, bytes);
  return region;
}

void allocate_device(CUdeviceptr* address, std::size_t bytes) {
  require(address != nullptr && bytes > 0);
  const RegionPtr region = owned_region(Origin::device, bytes);
  region->access = access_for_only(region->location.id);
  place_region(region, false);
  put(address, region->base);
}

void allocate_pitched(CUdeviceptr* address, std::size_t* pitch, std::size_t width,
                      std::size_t height, unsigned element) {
  require(pitch != nullptr && (element == 4 || element == 8 || element == 16));
  const std::size_t row = round_up(width, 512);
  require(height == 0 || row <= SIZE_MAX / height, CUDA_ERROR_OUT_OF_MEMORY);
  allocate_device(address, row * height);
  put(pitch, row);
}

void allocate_managed(CUdeviceptr* address, std::size_t bytes, unsigned flags) {
  require(address != nullptr && bytes > 0);
  require(flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST);
  const RegionPtr region = owned_region(Origin::managed, bytes);
  require(device_at(region->location.id).has(CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY),
          CUDA_ERROR_NOT_SUPPORTED);
  region->advice.emplace();
  place_region(region, true);
  put(address, region->base);
}

void allocate_pinned(void** pointer, std::size_t bytes, unsigned flags) {
  require(flags < 2 * CU_MEMHOSTALLOC_WRITECOMBINED);
  const RegionPtr region = owned_region(Origin::pinned, bytes);
  put(pointer, nullptr);
  if (bytes == 0) return;
  place_region(region, true);
  put(pointer, to_pointer(region->base));
}

void register_host(void* pointer, std::size_t bytes, unsigned flags) {
  require(flags < 2 * CU_MEMHOSTREGISTER_READ_ONLY);
  const CUdeviceptr address = address_of(pointer);
  require(pointer != nullptr && bytes > 0 && is_process_memory(address, bytes));
  require(!overlaps_region(address, bytes), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
  const RegionPtr region = owned_region(Origin::registered, bytes);
  require(device_at(region->owner->device).has(CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED),
          CUDA_ERROR_NOT_SUPPORTED);
  region->base = address;
  region->storage = std::make_shared<Storage>(pointer);
  region->host_access = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
  regions()[address] = region;
}

RegionPtr allocation_at(CUdeviceptr address, CUresult otherwise = CUDA_ERROR_INVALID_VALUE) {
  const auto found = regions().find(address);
  require(found != regions().end() && found->second->allocated, otherwise);
  return found->second;
}

void free_owned(const RegionPtr& region) {
  region->owner->check_working();
  drain(*region->owner);
  wait_for(region->uses.all());                      // Those of other devices.
  require(region_at(region->base) == region.get());  // Another thread may have freed it meanwhile.
  regions().erase(region->base);
}

void free_device(CUdeviceptr address) {
  if (address == 0) return;
  const RegionPtr region = allocation_at(address);
  if (region->origin == Origin::device || region->origin == Origin::managed) {
    free_owned(region);
    return;
  }
  // Stream-ordered memory is the exception: the caller vouches that its work is complete.
  require(region->origin == Origin::pool || region->origin == Origin::graph);
  for (const OpPtr& use : region->uses.unobserved()) {
    if (!is_observed(use->stamp)) report(Fault::in_use, hex(address) + " is freed under its work");
  }
  if (region->pool) {
    return_to_pool(region, nullptr);
  } else {
    free_graph_memory(*region);
  }
}

void free_pinned(void* pointer) {
  if (pointer == nullptr) return;
  const RegionPtr region = allocation_at(address_of(pointer));
  require(region->origin == Origin::pinned);
  free_owned(region);
}

void unregister_host(void* pointer) {
  const RegionPtr region =
      allocation_at(address_of(pointer), CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
  require(region->origin == Origin::registered);
  free_owned(region);
}

void get_device_pointer(CUdeviceptr* address, void* pointer, unsigned flags) {
  working_context();
  const Region* region = region_at(address_of(pointer));
  require(flags == 0 && region != nullptr && !is_device(region->location));
  put(address, address_of(pointer));
}

const Exports allocation_exports{
    WEIR_SIM_CALL(cuMemAlloc, 3020, allocate_device, unsafe),
    WEIR_SIM_CALL(cuMemAllocPitch, 3020, allocate_pitched, unsafe),
    WEIR_SIM_CALL(cuMemAllocManaged, 6000, allocate_managed, unsafe),
    WEIR_SIM_CALL(cuMemFree, 3020, free_device, unsafe),
    WEIR_SIM_CALL(cuMemHostAlloc, 2020, allocate_pinned, unsafe),
    WEIR_SIM_CALL(cuMemFreeHost, 2000, free_pinned, unsafe),
    WEIR_SIM_CALL(cuMemHostRegister, 6050, register_host, unsafe),
    WEIR_SIM_CALL(cuMemHostUnregister, 4000, unregister_host, unsafe),
    WEIR_SIM_CALL(cuMemHostGetDevicePointer, 3020, get_device_pointer, plain),
};

}  // namespace
}  // namespace weir::sim

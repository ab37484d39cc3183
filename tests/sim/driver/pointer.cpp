// Questions about an address.
#include "sim/driver/address_space.hpp"
#include "sim/driver/entry.hpp"
#include "sim/driver/pool.hpp"
#include "sim/driver/virtual_memory.hpp"

namespace weir::sim {
namespace {

// The defaults are the answers for an address that the driver does not know.
struct Facts {
  CUcontext context = nullptr;
  unsigned memory_type = 0;
  CUdeviceptr device_pointer = 0;
  CUdeviceptr host_pointer = 0;
  std::uint64_t id = 0;
  std::uint64_t physical_id = 0;
  bool managed = false;
  int device = CU_DEVICE_INVALID;
  bool legacy_ipc = false;
  CUdeviceptr start = 0;
  std::size_t size = 0;
  CUmemoryPool pool = nullptr;
  bool rdma = false;
  std::uint64_t handle_types = 0;
  bool synchronizes_memops = false;
};

bool is_rdma_capable(const Region& region) {
  if (region.page) return region.page->properties.allocFlags.gpuDirectRDMACapable != 0;
  return region.origin == Origin::device &&
         device_at(region.location.id).has(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED);
}

Facts facts_of(CUdeviceptr address) {
  const Region* region = region_at(address);
  if (region == nullptr || (!region->allocated && region->origin != Origin::graph)) {
    return {.host_pointer = address};
  }
  const bool managed = region->advice.has_value();
  const bool host = !is_device(region->location);
  const int host_device = region->owner != nullptr ? region->owner->device : 0;
  const Addresses* reservation = reservation_at(address);
  return {.context = region->owner != nullptr ? region->owner->handle() : nullptr,
          .memory_type = host && !managed ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE,
          .device_pointer = address,
          .host_pointer = host || managed ? address : 0,
          .id = region->id,
          .physical_id = region->page ? region->page->handle : region->id,
          .managed = managed,
          .device = host ? host_device : region->location.id,
          .legacy_ipc = region->origin == Origin::device,
          .start = reservation != nullptr ? reservation->base() : region->base,
          .size = reservation != nullptr ? reservation->size() : region->size,
          .pool = region->pool ? region->pool->handle : nullptr,
          .rdma = is_rdma_capable(*region),
          .handle_types = region->page ? region->page->properties.requestedHandleTypes
                                       : CU_MEM_HANDLE_TYPE_NONE,
          .synchronizes_memops = region->synchronizes_memops};
}

template <class T>
void store(void* out, T value) {
  put(static_cast<T*>(out), value);
}

void answer(const Facts& facts, CUpointer_attribute attribute, void* out) {
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      return store(out, facts.context);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return store(out, facts.memory_type);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
      return store(out, facts.device_pointer);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
      return store(out, facts.host_pointer);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
      return store(out, facts.id);
    case CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID:
      return store(out, facts.physical_id);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      return store<unsigned>(out, facts.managed ? 1 : 0);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      return store(out, facts.device);
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
      return store<unsigned>(out, facts.legacy_ipc ? 1 : 0);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      return store(out, facts.start);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      return store(out, facts.size);
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
      return store(out, facts.pool);
    case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
      return store<unsigned>(out, facts.rdma ? 1 : 0);
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
      return store(out, facts.handle_types);
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
      return store<unsigned>(out, facts.synchronizes_memops ? 1 : 0);
    default:
      refuse(CUDA_ERROR_NOT_SUPPORTED);
  }
}

void get_attributes(unsigned count, CUpointer_attribute* attributes, void** out,
                    CUdeviceptr address) {
  require(attributes != nullptr && out != nullptr);
  const Facts facts = facts_of(address);
  for (unsigned i = 0; i < count; ++i) answer(facts, attributes[i], out[i]);
}

void get_pointer_attribute(void* out, CUpointer_attribute attribute, CUdeviceptr address) {
  const Facts facts = facts_of(address);
  require(facts.memory_type != 0);
  require(attribute != CU_POINTER_ATTRIBUTE_HOST_POINTER || facts.host_pointer != 0);
  answer(facts, attribute, out);
}

void set_pointer_attribute(const void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  Region* region = region_at(address);
  require(value != nullptr && attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS && region != nullptr);
  require(!region->page, CUDA_ERROR_NOT_SUPPORTED);
  region->synchronizes_memops = *static_cast<const unsigned*>(value) != 0;
}

const Exports pointer_exports{
    WEIR_SIM_CALL(cuPointerSetAttribute, 6000, set_pointer_attribute, plain),
    WEIR_SIM_CALL(cuPointerGetAttributes, 7000, get_attributes, plain),
    WEIR_SIM_CALL(cuPointerGetAttribute, 4000, get_pointer_attribute, plain),
};

}  // namespace
}  // namespace weir::sim

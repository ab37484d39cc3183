// Answers questions about an address for the whole allocation, where the driver would answer for a
// page. Libraries choose by these answers how to share memory, and what to cache about it.
#include <algorithm>
#include <span>

#include "plugins/preload/allocations.hpp"
#include "plugins/preload/ipc_handles.hpp"
#include "plugins/preload/memory_pools.hpp"
#include "plugins/preload/overrides.hpp"

namespace weir::preload {
namespace {

/// Kernel launchers ask for some of the others with every argument, so those cost no look-up.
bool depends_on_allocation(CUpointer_attribute attribute) {
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
      return true;
    default:
      return false;
  }
}

/// Virtual memory has no such attribute, so the flag of its GPU's primary context stands for it.
/// That covers all memory, and is never cleared.
bool synchronizes_memops(int device, bool turns_on = false) {
  static const auto get_flags = WEIR_OPTIONAL_CALL(cuCtxGetFlags, 7000);
  static const auto set_flags = WEIR_OPTIONAL_CALL(cuCtxSetFlags, 12010);
  const detail::ContextScope scope{device};
  unsigned flags = 0;
  get_flags(&flags);
  if ((flags & CU_CTX_SYNC_MEMOPS) != 0) return true;
  if (turns_on) set_flags(flags | CU_CTX_SYNC_MEMOPS);
  return turns_on;
}

template <class T>
void answer_with(void* out, T value) {
  *static_cast<T*>(out) = value;
}

/// `out` has the driver's answer. A flag is written as one byte, as the driver may write no more.
void correct_answer(const Allocation& allocation, CUpointer_attribute attribute, void* out) {
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT: {
      if (allocation.pool) return answer_with(out, CUcontext{});
      const detail::Context* known = allocation.context;
      return answer_with(
          out, (known != nullptr ? *known : detail::Context::of(allocation.device)).handle());
    }
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
      return answer_with(out, *static_cast<bool*>(out) || synchronizes_memops(allocation.device));
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
      return answer_with<unsigned long long>(out, buffer_id(allocation));
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
      return answer_with(out, can_have_handle(allocation));
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      return answer_with<CUdeviceptr>(out, allocation.range.start);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      return answer_with(out, allocation.range.size());
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
      return answer_with(out, CU_MEM_HANDLE_TYPE_NONE);
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
      return answer_with(out, allocation.pool ? allocation.pool->handle : nullptr);
    default:
      return;
  }
}

}  // namespace

CUresult get_address_range(PFN_cuMemGetAddressRange_v3020 next, CUdeviceptr* start,
                           std::size_t* size, CUdeviceptr address) {
  const CUresult result = next(start, size, address);
  if (result != CUDA_SUCCESS) return result;
  if (const std::optional<Allocation> found = find_allocation_or_block(address)) {
    if (start != nullptr) *start = found->range.start;
    if (size != nullptr) *size = found->range.size();
  }
  return result;
}

CUresult get_pointer_attribute(PFN_cuPointerGetAttribute_v4000 next, void* out,
                               CUpointer_attribute attribute, CUdeviceptr address) {
  const std::optional<Allocation> found = out != nullptr && depends_on_allocation(attribute)
                                              ? find_allocation_or_block(address)
                                              : std::nullopt;
  if (!found) return next(out, attribute, address);
  // Unlike `next`, this gives a default for what virtual memory does not have.
  detail::driver().pointer_get_attributes(1U, &attribute, &out, address);
  correct_answer(*found, attribute, out);
  return CUDA_SUCCESS;
}

CUresult get_pointer_attributes(PFN_cuPointerGetAttributes_v7000 next, unsigned count,
                                CUpointer_attribute* attributes, void** out, CUdeviceptr address) {
  const CUresult result = next(count, attributes, out, address);
  if (result != CUDA_SUCCESS ||
      std::ranges::none_of(std::span{attributes, count}, depends_on_allocation)) {
    return result;
  }
  if (const std::optional<Allocation> found = find_allocation_or_block(address)) {
    for (unsigned i = 0; i < count; ++i) correct_answer(*found, attributes[i], out[i]);
  }
  return result;
}

CUresult set_pointer_attribute(PFN_cuPointerSetAttribute_v6000 next, const void* value,
                               CUpointer_attribute attribute, CUdeviceptr address) {
  const CUresult result = next(value, attribute, address);
  if (result == CUDA_SUCCESS || value == nullptr || attribute != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS)
    return result;
  const std::optional<Allocation> found = find_allocation_or_block(address);
  if (!found) return result;
  synchronizes_memops(found->device, *static_cast<const unsigned char*>(value) != 0);
  return CUDA_SUCCESS;
}

// Its callers take the one page that they get for the whole allocation.
CUresult retain_page(PFN_cuMemRetainAllocationHandle_v11000 next,
                     CUmemGenericAllocationHandle* handle, void* pointer) {
  const auto address = reinterpret_cast<detail::Address>(pointer);
  return find_allocation_or_block(address) ? CUDA_ERROR_INVALID_VALUE : next(handle, pointer);
}

}  // namespace weir::preload

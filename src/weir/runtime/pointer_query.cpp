#include <weir/runtime/pointer_query.hpp>

#include <array>

#include <weir/runtime/driver.hpp>

namespace weir::detail {

MemoryAttributes query_pointer(const void* pointer) {
  constexpr MemoryAttributes pageable{.kind = MemoryKind::host, .host_accessible = true};
  if (!driver_is_in_use()) return pageable;

  unsigned type = 0;
  unsigned managed = 0;
  int device = -1;
  void* on_host = nullptr;
  std::array names{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_HOST_POINTER};
  std::array<void*, names.size()> values{&type, &managed, &device, &on_host};
  driver().pointer_get_attributes(unsigned{names.size()}, names.data(), values.data(),
                                  reinterpret_cast<CUdeviceptr>(pointer));
  if (type == 0) return pageable;

  MemoryKind kind = type == CU_MEMORYTYPE_HOST ? MemoryKind::pinned : MemoryKind::device;
  // Some drivers leave the flag unset for managed pools; the host address gives them away.
  if (managed != 0 || (kind == MemoryKind::device && on_host != nullptr))
    kind = MemoryKind::managed;
  return {.kind = kind,
          .device = device < 0 ? -1 : device,
          .host_accessible = kind != MemoryKind::device,
          .device_accessible = true,
          .managed = kind == MemoryKind::managed};
}

}  // namespace weir::detail

#include <weir/pools/virtual_pages.hpp>

#include <absl/strings/str_cat.h>

#include <weir/runtime/capabilities.hpp>
#include <weir/runtime/error.hpp>

namespace weir::detail {

VirtualPages::VirtualPages(Device device) : device_{device} {
  require(device, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
          "virtual memory management", "device,stitch=false");
  properties_.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties_.location = {CU_MEM_LOCATION_TYPE_DEVICE, device.ordinal()};
  traits_.name = "device";
  traits_.attributes = {
      .kind = MemoryKind::device, .device = device.ordinal(), .device_accessible = true};
  traits_.capacity = device.total_memory();
  driver().mem_get_granularity(&traits_.granularity, &properties_,
                               CU_MEM_ALLOC_GRANULARITY_RECOMMENDED);
}

void VirtualPages::check_user(int device) const {
  if (device == device_.ordinal()) return;
  throw NotSupported{absl::StrCat("the stream is on GPU ", device,
                                  ", which has no access to this memory of GPU ",
                                  device_.ordinal())};
}

PageHandle VirtualPages::create(std::size_t bytes) {
  CUmemGenericAllocationHandle page = 0;
  driver().mem_create(&page, bytes, &properties_, 0U);
  return page;
}

void VirtualPages::release(PageHandle page, std::size_t /*bytes*/) { driver().mem_release(page); }

Address VirtualPages::reserve(std::size_t bytes, std::size_t alignment) {
  CUdeviceptr start = 0;
  driver().mem_address_reserve(&start, bytes, alignment, 0U, 0U);
  return start;
}

void VirtualPages::unreserve(Range range) { driver().mem_address_free(range.start, range.size()); }

void VirtualPages::map(Range range, PageHandle page) {
  driver().mem_map(range.start, range.size(), 0U, page, 0U);
}

void VirtualPages::open(Range range) {
  const CUmemAccessDesc access{properties_.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  driver().mem_set_access(range.start, range.size(), &access, 1U);
}

void VirtualPages::unmap(Range range) { driver().mem_unmap(range.start, range.size()); }

}  // namespace weir::detail

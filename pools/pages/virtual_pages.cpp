#include "pools/pages/virtual_pages.hpp"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>

#include <bit>
#include <map>
#include <utility>

#include "pools/pages/linux_memory.hpp"
#include "pools/pages/other_libraries.hpp"
#include "runtime/driver/capabilities.hpp"
#include "runtime/support/spin_lock.hpp"

namespace weir::detail {
namespace {

struct HostMappings {
  SpinLock lock;
  /// From end to start.
  std::map<Address, Address> pages ABSL_GUARDED_BY(lock);
};

HostMappings& host_mappings() {
  static auto* const instance = new HostMappings;  // pages can go at exit
  return *instance;
}

/// From these releases on, UCX sees cuMemUnmap, and exports a buffer's first page by fabric handle
/// or by file descriptor.
constexpr int ucx_with_virtual_memory = 118;
constexpr int ucx_with_file_descriptors = 122;

bool ucx_exports(std::optional<int> ucx, std::optional<HandleType> type) {
  return (type == HandleType::fabric && ucx >= ucx_with_virtual_memory) ||
         (type == HandleType::file_descriptor && ucx >= ucx_with_file_descriptors);
}

}  // namespace

Range host_mapping_at(Address address) {
  HostMappings& all = host_mappings();
  const Locked locked{all.lock};
  const auto page = all.pages.upper_bound(address);
  return page != all.pages.end() && page->second <= address ? Range{page->second, page->first}
                                                            : Range{};
}

VirtualPages::VirtualPages(Device device, std::optional<int> node,
                           const VirtualMemoryOptions& options, std::span<const Peer> peers,
                           BlockSpan blocks)
    : device_{device}, hint_{options.address_hint} {
  traits_.name = node ? "host-numa" : "device";
  traits_.attributes = attributes_of(node ? MemoryKind::pinned : MemoryKind::device, device,
                                     node.value_or(any_numa_node));
  traits_.capacity = node ? physical_memory() : device.total_memory();
  properties_.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties_.location = node ? location_of_node(*node) : location_of(device);
  properties_.requestedHandleTypes = describe(options.handle_type);
  properties_.allocFlags.gpuDirectRDMACapable = options.rdma ? 1 : 0;
  require_support(device);
  require_options(options);
  choose_granularity(options.granularity);
  if (options.address_hint % traits_.granularity != 0) {
    throw InvalidArgument{absl::StrCat("the address hint 0x", absl::Hex{options.address_hint},
                                       " must be a multiple of the granularity, ",
                                       format_bytes(traits_.granularity))};
  }
  const std::optional<int> ucx =
      blocks == BlockSpan::several_pages ? unconfigured_ucx() : std::nullopt;
  add_defaults(options, ucx);
  access_.set({device});
  for (const Peer& peer : peers) set_access(peer, {});
  if (blocks == BlockSpan::several_pages) configure_other_libraries();
  if (ucx_exports(ucx, options.handle_type)) {
    warn(
        "UCX has started, and may deliver wrong bytes for a block of several pages that has this "
        "handle type. Give it none of this memory, or leave the handle type out");
  }
}

std::unique_ptr<PageSource> VirtualPages::clone() const {
  std::unique_ptr<VirtualPages> made{new VirtualPages{device_, properties_}};
  made->traits_ = traits_;
  for (int ordinal = 0; ordinal < Device::count(); ++ordinal) {
    if (const auto access = access_.of(ordinal)) made->access_.set({Device{ordinal}, *access});
  }
  return made;
}

/// An attribute is no promise: WSL2 has the one for RDMA and then fails in cuMemSetAccess, and a
/// driver may refuse file descriptors on the host. So each default is tried on a page first.
void VirtualPages::add_defaults(const VirtualMemoryOptions& options, std::optional<int> ucx) {
  const bool wants_descriptor =
      !options.handle_type && is_exportable() && !ucx_exports(ucx, HandleType::file_descriptor);
  const bool wants_rdma =
      !options.rdma && options.rdma_if_supported && !is_on_host() &&
      (!ucx || ucx >= ucx_with_virtual_memory) &&
      device_attribute(device_, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED) == 1;
  const CUmemAllocationProp required = properties_;
  std::vector<CUmemAccessDesc> grants;
  if (wants_rdma) grants.push_back(describe({device_}));
  for (const auto& [descriptor, rdma] : {std::pair{true, true}, {true, false}, {false, true}}) {
    if ((descriptor && !wants_descriptor) || (rdma && !wants_rdma)) continue;
    if (descriptor) properties_.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    if (rdma) properties_.allocFlags.gpuDirectRDMACapable = 1;
    try {
      return try_page(grants);
    } catch (const OutOfMemory&) {
      return;  // That is no refusal.
    } catch (const Error&) {
      properties_ = required;
    }
  }
  // No attribute tells whether a node exists, or whether this process may use a fabric.
  if (is_on_host() || options.handle_type == HandleType::fabric) try_page({});
}

/// It is mapped only if there are `grants`.
void VirtualPages::try_page(std::span<const CUmemAccessDesc> grants) const {
  const Driver& cuda = driver();
  const std::size_t bytes = traits_.granularity;
  const auto undo = [](const auto& call, auto... arguments) {
    reporting([&] { call.with_second_try(arguments...); });
  };
  CUmemGenericAllocationHandle page = 0;
  check(cuda.mem_create.name, cuda.mem_create.unchecked(&page, bytes, &properties_, 0U));
  const absl::Cleanup release_page = [&] { undo(cuda.mem_release, page); };
  if (grants.empty()) return;
  CUdeviceptr start = 0;
  cuda.mem_address_reserve(&start, bytes, 0U, 0U, 0U);
  const absl::Cleanup free_addresses = [&] { undo(cuda.mem_address_free, start, bytes); };
  cuda.mem_map(start, bytes, 0U, page, 0U);
  const absl::Cleanup unmap_page = [&] { undo(cuda.mem_unmap, start, bytes); };
  cuda.mem_set_access(start, bytes, grants.data(), grants.size());
}

std::vector<Peer> VirtualPages::possible_peers() const {
  std::vector<Peer> peers;
  std::vector<CUmemAccessDesc> grants{describe({device_})};
  for (int ordinal = 0; ordinal < Device::count(); ++ordinal) {
    const Peer peer{Device{ordinal}};
    if (peer.device == device_ || !can_access_peer(peer.device, device_)) continue;
    grants.push_back(describe(peer));
    // Without NVSwitch, a GPU has at most eight peers.
    try {
      require_support(peer.device);
      try_page(grants);
      peers.push_back(peer);
    } catch (const Error&) {
      grants.pop_back();
    }
  }
  return peers;
}

void VirtualPages::require_support(Device device) const {
  require(device, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
          "virtual memory management", is_on_host() ? "pinned" : "device,stitch=false");
  if (properties_.location.type == CU_MEM_LOCATION_TYPE_HOST_NUMA) {
    require(device, CU_DEVICE_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
            "virtual memory on host NUMA nodes", "pinned");
  } else if (is_on_host()) {
    require(device, CU_DEVICE_ATTRIBUTE_HOST_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
            "virtual memory on the host", "pinned");
  }
}

bool VirtualPages::is_exportable() const {
  return properties_.location.type != CU_MEM_LOCATION_TYPE_HOST &&
         device_attribute(device_,
                          CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED) == 1;
}

void VirtualPages::require_options(const VirtualMemoryOptions& options) const {
  const std::string plain = traits_.name + ",handle-type=none";
  if (options.handle_type == HandleType::file_descriptor) {
    require(device_, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED,
            "export by file descriptor", plain.c_str());
  } else if (options.handle_type == HandleType::fabric) {
    require(device_, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED, "export by fabric handle",
            plain.c_str());
  }
  if (!options.rdma) return;
  if (is_on_host()) {
    throw InvalidArgument{"`rdma` is only for a GPU's memory. Leave it out for host memory"};
  }
  require(device_, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED,
          "GPUDirect RDMA on virtual memory", "device,stitch=false");
}

void VirtualPages::choose_granularity(std::size_t wanted) {
  const auto& call = driver().mem_get_granularity;
  check(call.name, call.unchecked(&traits_.granularity, &properties_,
                                  wanted == 0 ? CU_MEM_ALLOC_GRANULARITY_RECOMMENDED
                                              : CU_MEM_ALLOC_GRANULARITY_MINIMUM));
  if (wanted == 0) return;
  if (!std::has_single_bit(wanted) || wanted < traits_.granularity || wanted > 1_GiB) {
    throw InvalidArgument{absl::StrCat("a granularity must be a power of two from ",
                                       format_bytes(traits_.granularity), " to 1 GiB, and ", wanted,
                                       " bytes is not")};
  }
  traits_.granularity = wanted;
}

void VirtualPages::check(const char* call, CUresult result) const {
  check_creation(call, result, properties_.location, properties_.requestedHandleTypes,
                 is_on_host() ? "pinned" : "device,stitch=false");
}

std::size_t VirtualPages::available() const {
  return is_on_host() ? available_memory() : device_.free_memory();
}

void VirtualPages::check_user(int device) const {
  if (access_.allows(device)) return;
  require_support(Device{device});
  check_peer({Device{device}}, traits_.attributes);
  refuse_user(device, traits_.name, device_.ordinal());
}

void VirtualPages::set_access(Peer peer, std::span<const Range> mapped) {
  check_peer(peer, traits_.attributes);
  const CUmemAccessDesc after = describe(peer);
  const CUmemAccessDesc before =
      describe({peer.device, access_.of(peer.device.ordinal()).value_or(Access::none)});
  if (after.flags == before.flags) return;
  require_support(peer.device);

  std::size_t changed = 0;
  absl::Cleanup roll_back = [&] {
    for (const Range& page : mapped.first(changed)) {
      reporting([&] { driver().mem_set_access(page.start, page.size(), &before, 1U); });
    }
  };
  for (const Range& page : mapped) {
    driver().mem_set_access(page.start, page.size(), &after, 1U);
    ++changed;
  }
  std::move(roll_back).Cancel();
  access_.set(peer);
}

PageHandle VirtualPages::create(std::size_t bytes) {
  CUmemGenericAllocationHandle page = 0;
  driver().mem_create(&page, bytes, &properties_, 0U);
  return page;
}

void VirtualPages::release(PageHandle page, std::size_t /*bytes*/) { driver().mem_release(page); }

Address VirtualPages::reserve(std::size_t bytes, std::size_t alignment) {
  CUdeviceptr start = 0;
  const auto& call = driver().mem_address_reserve;
  // The driver refuses some hints, where it should ignore them.
  const Address wanted = hint_.exchange(0);
  if (wanted == 0 || call.unchecked(&start, bytes, alignment, wanted, 0U) != CUDA_SUCCESS) {
    call(&start, bytes, alignment, 0U, 0U);
  }
  return start;
}

void VirtualPages::unreserve(Range range) { driver().mem_address_free(range.start, range.size()); }

void VirtualPages::map(Range range, PageHandle page) {
  driver().mem_map(range.start, range.size(), 0U, page, 0U);
  if (!is_on_host()) return;
  reporting([&] {
    HostMappings& all = host_mappings();
    const Locked locked{all.lock};
    all.pages.insert_or_assign(range.end, range.start);
  });
}

void VirtualPages::open(Range range) {
  std::vector<CUmemAccessDesc> grants = access_.grants();
  if (is_on_host()) grants.push_back({properties_.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE});
  driver().mem_set_access(range.start, range.size(), grants.data(), grants.size());
}

void VirtualPages::unmap(Range range) {
  if (is_on_host()) {  // first, since another page may be mapped here at once
    HostMappings& all = host_mappings();
    const Locked locked{all.lock};
    all.pages.erase(range.end);
  }
  driver().mem_unmap(range.start, range.size());
}

}  // namespace weir::detail

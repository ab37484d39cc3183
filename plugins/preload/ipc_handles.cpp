#include "plugins/preload/ipc_handles.hpp"

#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <list>
#include <mutex>

#include "buffers/sharing/claim.hpp"
#include "buffers/sharing/cuda_ipc.hpp"
#include "buffers/sharing/offer.hpp"
#include "buffers/sharing/server.hpp"
#include "plugins/preload/contexts.hpp"
#include "plugins/preload/overrides.hpp"
#include "plugins/preload/range_map.hpp"
#include "pools/pages/access.hpp"
#include "runtime/driver/capabilities.hpp"
#include "runtime/driver/pointer_query.hpp"

namespace weir::preload {
namespace {

using detail::Descriptor;

/// The fields of a Descriptor that are not the same for all GPU memory. The exporter compares the
/// whole descriptor, so it refuses a handle that was damaged.
struct ShortDescriptor {
  static constexpr std::array<char, 8> own_magic{'W', 'E', 'I', 'R', 'I', 'P', 'C', '1'};

  static ShortDescriptor of(const Descriptor& whole) {
    ShortDescriptor handle{own_magic,   whole.exporter,
                           whole.token, whole.size,
                           whole.pool,  static_cast<std::uint32_t>(whole.offset / detail::unit)};
    std::copy_n(whole.gpu.begin(), handle.gpu.size(), handle.gpu.begin());
    return handle;
  }

  [[nodiscard]] Descriptor expand() const {
    Descriptor whole{exporter, token, {}, size, std::uint64_t{offset_units} * detail::unit, pool};
    for (int device = 0; device < detail::driver().device_count; ++device) {
      const detail::Id uuid = detail::uuid_of(device);
      if (std::equal(gpu.begin(), gpu.end(), uuid.begin())) whole.gpu = uuid;
    }
    return Descriptor::parse(whole.encode());
  }

  bool operator==(const ShortDescriptor&) const = default;

  std::array<char, 8> magic;
  detail::Id exporter;
  detail::Id token;
  std::uint64_t size;
  std::uint64_t pool;
  std::uint32_t offset_units;
  /// The start of its UUID.
  std::array<std::uint8_t, 4> gpu;
};

struct Offered {
  detail::Range range;
  std::uint64_t id = 0;
  Descriptor::Bytes descriptor{};
};

struct OwnHandles {
  static OwnHandles& get() {
    static auto* const all = new OwnHandles;
    return *all;
  }

  /// An allocation must keep one handle, since libraries compare them.
  std::mutex making;
  /// A heap's block stays here until another is offered at its addresses, as its free is not seen.
  RangeMap<Offered> offered;
  /// Set with the first handle.
  std::atomic<const detail::Id*> exporter{nullptr};
};

Descriptor::Bytes offer(const Allocation& allocation) {
  OwnHandles& own = OwnHandles::get();
  const std::uint64_t id = buffer_id(allocation);
  const std::lock_guard making{own.making};
  const std::optional<Offered> known = own.offered.find(allocation.range.start);
  if (known && known->id == id) return known->descriptor;
  // As with CUDA's handles, the program itself orders the two sides' work.
  const auto importers = std::make_shared<detail::Importers>();
  importers->announce(detail::Outcome::finished);
  detail::SharedSource source{allocation.range,
                              detail::query_pointer(pointer_to(allocation.range))};
  own.exporter = &detail::start_server();
  const Descriptor::Bytes descriptor = detail::publish(
      *own.exporter,
      std::make_shared<const detail::Offer>(detail::Offer{nullptr, importers, std::move(source)}));
  for (const Offered& stale : own.offered.insert({allocation.range, id, descriptor}))
    detail::withdraw(stale.descriptor);
  return descriptor;
}

struct OpenHandle {
  ShortDescriptor handle;
  Allocation allocation;
  std::size_t opens = 1;
  /// In this order, so that the pages are unmapped before the exporter hears of it.
  std::shared_ptr<detail::Claim> claim;
  detail::MappedParts parts;
};

/// Nothing is unmapped and nothing waits under its lock.
struct OpenHandles {
  static OpenHandles& get() {
    static auto* const all = new OpenHandles;
    return *all;
  }

  std::list<OpenHandle> take(auto is_wanted) {
    std::list<OpenHandle> taken;
    for (auto next = list.begin(); next != list.end();) {
      if (const auto each = next++; is_wanted(*each)) taken.splice(taken.end(), list, each);
    }
    return taken;
  }

  std::mutex mutex;
  std::list<OpenHandle> list;
};

std::optional<CUdeviceptr> open_again(const ShortDescriptor& handle,
                                      const detail::Context& context) {
  OpenHandles& all = OpenHandles::get();
  const std::lock_guard lock{all.mutex};
  const auto found = std::ranges::find_if(all.list, [&](const OpenHandle& each) {
    return each.handle == handle && each.allocation.context == &context;
  });
  if (found == all.list.end()) return {};
  ++found->opens;
  return found->allocation.range.start;
}

/// Counts one close, and returns what is to be unmapped. Empty if no handle is open at `address`.
/// A handle whose block was freed can have the address of a later one, and a close does not say
/// which it means. So all stay mapped until the last of them is closed.
std::optional<std::list<OpenHandle>> close_once(CUdeviceptr address) {
  const auto is_there = [&](const OpenHandle& each) {
    return each.allocation.range.start == address;
  };
  const auto is_open = [&](const OpenHandle& each) { return is_there(each) && each.opens != 0; };
  OpenHandles& all = OpenHandles::get();
  const std::lock_guard lock{all.mutex};
  const auto found = std::ranges::find_if(all.list, is_open);
  if (found == all.list.end()) return {};
  --found->opens;
  return std::ranges::any_of(all.list, is_open) ? std::list<OpenHandle>{} : all.take(is_there);
}

}  // namespace

bool can_have_handle(const Allocation& allocation) {
  if (allocation.pool || allocation.is_imported) return false;
  const detail::Address start = allocation.range.start;
  if (ask_driver(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, start) != CU_MEMORYTYPE_DEVICE) return false;
  const std::uint64_t types = ask_driver(CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES, start);
  return (types & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) != 0 ||
         detail::has_cuda_ipc_handle(start);
}

void withdraw_handle(const Allocation& allocation) {
  OwnHandles& own = OwnHandles::get();
  if (own.exporter == nullptr || detail::process_is_exiting) return;
  if (const auto offered = own.offered.take(allocation.range, allocation.id))
    detail::withdraw(offered->descriptor);
}

void close_handles_of(const detail::Context& context) {
  OpenHandles& all = OpenHandles::get();
  std::list<OpenHandle> closed;
  const std::lock_guard lock{all.mutex};
  closed = all.take([&](const OpenHandle& each) { return each.allocation.context == &context; });
}

CUresult get_handle(PFN_cuIpcGetMemHandle_v4010 next, CUipcMemHandle* handle, CUdeviceptr address) {
  const std::optional<Allocation> found = find_allocation_or_block(address);
  if (!found || handle == nullptr) return next(handle, address);
  if (found->pool || found->is_imported) return CUDA_ERROR_INVALID_VALUE;
  if (!can_have_handle(*found)) {
    throw NotSupported{
        "this memory cannot have an IPC handle: it has spilled, or its pages have no file "
        "descriptor. Leave out `spill` and `handle-type`, or set stitch=false"};
  }
  *handle = std::bit_cast<CUipcMemHandle>(ShortDescriptor::of(Descriptor::parse(offer(*found))));
  return CUDA_SUCCESS;
}

CUresult open_handle(PFN_cuIpcOpenMemHandle_v11000 next, CUdeviceptr* address, CUipcMemHandle bytes,
                     unsigned flags) {
  const auto handle = std::bit_cast<ShortDescriptor>(bytes);
  if (handle.magic != ShortDescriptor::own_magic) return next(address, bytes, flags);
  if (address == nullptr || (flags & ~unsigned{CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS}) != 0)
    return CUDA_ERROR_INVALID_VALUE;
  const std::optional<int> user = device_of(current_context());
  const detail::Id* self = OwnHandles::get().exporter;
  if (!user || (self != nullptr && *self == handle.exporter)) return CUDA_ERROR_INVALID_CONTEXT;
  detail::Context& context = detail::Context::of(*user);
  active_primary_context(*user);  // From now on its reset is noticed.
  if (const std::optional<CUdeviceptr> known = open_again(handle, context)) {
    *address = *known;
    return CUDA_SUCCESS;
  }

  const Descriptor descriptor = handle.expand();
  // CUDA opens the memory of a GPU that this process does not see. The driver then checks the path.
  const Device origin = detail::find_visible_gpu(descriptor.gpu).value_or(Device{*user});
  if (origin != Device{*user} && !detail::can_access_peer(Device{*user}, origin))
    return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
  std::list<OpenHandle> opened{
      {handle, {.device = *user, .context = &context, .is_imported = true}}};
  OpenHandle& open = opened.front();
  open.claim = detail::claim_block(descriptor);
  open.parts = open.claim->map(detail::imported_attributes(descriptor, origin, Device{*user}),
                               Device{*user});
  const auto start =
      reinterpret_cast<detail::Address>(open.parts.front().get()) + descriptor.offset;
  open.allocation.range = {start, start + descriptor.size};
  open.allocation.id = add_allocation(open.allocation);
  *address = start;
  OpenHandles& all = OpenHandles::get();
  const std::lock_guard lock{all.mutex};
  all.list.splice(all.list.end(), opened);
  return CUDA_SUCCESS;
}

CUresult close_handle(PFN_cuIpcCloseMemHandle_v4010 next, CUdeviceptr address) {
  std::optional<std::list<OpenHandle>> closed = close_once(address);
  if (!closed) return next(address);
  // Unless the waits succeed, work may still use the pages.
  absl::Cleanup leak = [&] { detail::abandon(new (std::nothrow) auto{std::move(closed)}); };
  if (detail::process_is_exiting) return CUDA_SUCCESS;
  for (const OpenHandle& each : *closed) {
    remove_allocation(each.allocation);
    wait_as_free_does(each.allocation.device);
  }
  std::move(leak).Cancel();
  return CUDA_SUCCESS;
}

}  // namespace weir::preload

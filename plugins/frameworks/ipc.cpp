#include "plugins/frameworks/ipc.hpp"

#include <algorithm>
#include <list>
#include <map>
#include <mutex>
#include <set>
#include <unordered_map>
#include <utility>

#include <weir/buffers/sharing.hpp>

#include "buffers/sharing/claim.hpp"
#include "buffers/sharing/cuda_ipc.hpp"
#include "buffers/sharing/mapping.hpp"
#include "buffers/sharing/server.hpp"
#include "buffers/sharing/source.hpp"
#include "pools/pages/access.hpp"
#include "pools/pages/peer_grants.hpp"
#include "runtime/driver/context.hpp"
#include "runtime/driver/pointer_query.hpp"

namespace weir::detail {
namespace {

static_assert(sizeof(CUipcMemHandle) == cuda_ipc_handle_size);

/// Counts the handles that are open on each mapped part. Any stream may have used one, and
/// unmapping waits for none, so the last one's reference is dropped only after a wait for the GPUs.
class OpenIpcParts {
 public:
  static OpenIpcParts& get() {
    static auto* const parts = new OpenIpcParts;
    return *parts;
  }

  std::shared_ptr<void> open(MappedParts parts, const MemoryAttributes& memory, Device user,
                             FindsCapture finds_capture) {
    const auto handle = std::make_shared<Handle>(std::move(parts), memory, finds_capture);
    const std::lock_guard lock{mutex_};
    for (const std::shared_ptr<void>& part : handle->parts) {
      Use& use = uses_[part.get()];
      ++use.handles;
      ++handle->counted;
      use.devices.insert(user.ordinal());
    }
    return {handle, handle->parts.front().get()};
  }

  void close_idle(FindsCapture finds_capture) {
    if (!fork_guard_.may_clean_up()) return;
    std::unique_lock lock{mutex_};
    std::list<Idle> idle = std::exchange(idle_, {});
    lock.unlock();
    std::map<int, bool> has_waited;
    const auto wait_for = [&](int device) {
      const auto [entry, is_new] = has_waited.emplace(device, false);
      bool& result = entry->second;
      if (is_new)
        reporting([&] {
          result =
              !finds_capture(Device{device}) && Context::of(device).synchronize_unless_capturing();
        });
      return result;
    };
    idle.remove_if([&](const Idle& each) { return std::ranges::all_of(each.devices, wait_for); });
    lock.lock();
    idle_.splice(idle_.end(), idle);
  }

 private:
  struct Handle {
    Handle(MappedParts mapped, const MemoryAttributes& attributes, FindsCapture finder)
        : parts{std::move(mapped)}, memory{attributes}, finds_capture{finder} {}
    Handle(const Handle&) = delete;
    Handle& operator=(const Handle&) = delete;
    ~Handle() {
      bool is_closed = false;
      if (get().fork_guard_.may_clean_up()) {
        reporting([&] {
          if (get().close(*this)) get().close_idle(finds_capture);
          is_closed = true;
        });
      }
      if (!is_closed) abandon(new (std::nothrow) MappedParts{std::move(parts)});
    }

    MappedParts parts;
    MemoryAttributes memory;
    FindsCapture finds_capture;
    std::size_t counted = 0;
  };
  struct Use {
    std::size_t handles = 0;
    std::set<int> devices;
  };
  struct Idle {
    MappedParts parts;
    std::set<int> devices;
  };

  /// Returns whether a part has become idle.
  bool close(Handle& handle) {
    std::list<Idle> closed(1);
    Idle& idle = closed.front();
    idle.parts.reserve(handle.counted);
    std::vector<Peer> peers = peer_grants(handle.memory);
    peers.push_back({Device{handle.memory.device}});
    for (const Peer peer : peers) {
      // Waiting for an unused GPU would make a context on it.
      const int device = peer.device.ordinal();
      if (Context::last_serial(device) != 0) idle.devices.insert(device);
    }
    const std::lock_guard lock{mutex_};
    for (std::shared_ptr<void>& part : std::span{handle.parts}.first(handle.counted)) {
      const auto use = uses_.find(part.get());
      if (--use->second.handles != 0) continue;
      idle.devices.merge(use->second.devices);
      idle.parts.push_back(std::move(part));
      uses_.erase(use);
    }
    if (idle.parts.empty()) return false;
    idle_.splice(idle_.end(), closed);
    return true;
  }

  ForkGuard fork_guard_;
  std::mutex mutex_;
  std::unordered_map<const void*, Use> uses_;
  std::list<Idle> idle_;
};

}  // namespace

IpcExport get_ipc_handle(void* block, std::size_t bytes, bool is_lasting) {
  const auto start = reinterpret_cast<Address>(block);
  const MemoryAttributes memory = query_pointer(block);
  if (memory.kind == MemoryKind::device && has_cuda_ipc_handle(start)) {
    const ContextScope scope{memory.device};
    CUdeviceptr base = 0;
    std::size_t size = 0;
    driver().mem_get_address_range(&base, &size, start);
    const CUipcMemHandle handle = get_cuda_ipc_handle(base);
    return {{handle.reserved, sizeof handle}, start - base};
  }
  const auto source = std::make_shared<SharedSource>(Range{start, start + bytes}, memory);
  const std::span<const Part> parts = source->parts();
  PartList list{source->descriptor(), {parts.begin(), parts.end()}, is_lasting};
  list.descriptor.exporter = start_server();
  list.descriptor.size = parts.back().address + parts.back().size - parts.front().address;
  const std::size_t offset = std::exchange(list.descriptor.offset, 0);
  return {list.encode(), offset, source};
}

std::shared_ptr<void> open_ipc_handle(std::string_view handle, Device user,
                                      FindsCapture finds_capture) {
  const auto bytes = std::as_bytes(std::span{handle});
  MemoryAttributes memory = attributes_of(MemoryKind::device, user);
  MappedParts mapped;
  if (handle.size() == cuda_ipc_handle_size) {
    mapped.push_back(open_cuda_ipc_handle(bytes.first<cuda_ipc_handle_size>(), user));
  } else if (PartList::is_one(bytes)) {
    const auto [descriptor, parts, is_lasting] = PartList::parse(bytes);
    memory = imported_attributes(descriptor, find_exporters_gpu(descriptor), user);
    const auto map = is_lasting && descriptor.pool == 0 ? map_lasting_parts : map_parts;
    mapped = map(descriptor, parts, memory, user);
  } else {
    const auto buffer = std::make_shared<Buffer>(import_buffer(bytes, no_stream));
    memory = buffer->attributes();
    mapped.emplace_back(buffer, buffer->data());
  }
  return OpenIpcParts::get().open(std::move(mapped), memory, user, finds_capture);
}

void close_idle_ipc_handles(FindsCapture finds_capture) noexcept {
  reporting([finds_capture] { OpenIpcParts::get().close_idle(finds_capture); });
}

void open_imports_to(Device owner, Device peer) {
  // From now on its work counts when a page is unmapped.
  Context::of(peer.ordinal());
  note_peer_grant(attributes_of(MemoryKind::device, owner), {peer});
}

}  // namespace weir::detail

#include "buffers/sharing/mapping.hpp"

#include <algorithm>
#include <map>
#include <mutex>

#include <weir/runtime/error.hpp>

#include "buffers/sharing/cuda_ipc.hpp"
#include "buffers/sharing/imported_pages.hpp"
#include "buffers/sharing/imported_pools.hpp"
#include "buffers/sharing/source.hpp"
#include "pools/pages/access.hpp"
#include "runtime/driver/context.hpp"

namespace weir::detail {
namespace {

/// The connection on which one exporter sends files. It needs no thread on this side.
class FileConnection {
 public:
  static std::shared_ptr<FileConnection> to(const Id& exporter) {
    static auto* const all = new Table;
    const std::lock_guard lock{all->mutex};
    if (!all->by_exporter.contains(exporter)) {
      std::erase_if(all->by_exporter, [](const auto& entry) {
        return entry.second.use_count() == 1 && entry.second->has_ended();
      });
      all->by_exporter.emplace(exporter, std::make_shared<FileConnection>());
    }
    return all->by_exporter.at(exporter);
  }

  /// For the first Message::most_parts of them.
  FileMessage request(const Id& exporter, std::span<const Part> parts) {
    const std::lock_guard lock{mutex_};
    // It is kept only once it has been answered, or a late answer would be taken for the next one.
    Socket socket = socket_ ? std::move(*socket_) : Socket::connect(exporter);
    socket_.reset();
    socket.send(Message::listing(Message::Type::files, parts));
    FileMessage batch;
    const std::optional<Message> answer = socket.receive(Socket::patience_ms, &batch.files);
    if (answer) socket_.emplace(std::move(socket));
    batch.message = require_answer(answer);
    return batch;
  }

 private:
  struct Table {
    std::mutex mutex;
    std::map<Id, std::shared_ptr<FileConnection>> by_exporter;
  };

  /// An exporter sends nothing unasked, so an idle socket turns readable only at its end.
  bool has_ended() {
    const std::lock_guard lock{mutex_};
    return !socket_ || socket_->await(0);
  }

  std::mutex mutex_;
  std::optional<Socket> socket_;
};

FileMessage request_files(const Id& exporter, std::span<const Part> parts) {
  return FileConnection::to(exporter)->request(exporter, parts);
}

}  // namespace

std::optional<Device> find_visible_gpu(const Id& uuid) {
  for (int ordinal = 0; ordinal < driver().device_count; ++ordinal) {
    if (uuid_of(ordinal) == uuid) return Device{ordinal};
  }
  return {};
}

Device find_exporters_gpu(const Descriptor& descriptor) {
  if (const std::optional<Device> gpu = find_visible_gpu(descriptor.gpu)) return *gpu;
  if (descriptor.kind == MemoryKind::pinned) return Device::current();
  throw NotSupported{
      "cannot import: this process does not see the exporter's GPU. Check CUDA_VISIBLE_DEVICES"};
}

MemoryAttributes imported_attributes(const Descriptor& descriptor, Device origin, Device user) {
  const Device home = descriptor.kind == MemoryKind::device ? origin : user;
  const MemoryAttributes memory = attributes_of(descriptor.kind, home, descriptor.numa_node);
  check_peer({user}, memory);
  return memory;
}

MappedParts map_parts(const Descriptor& descriptor, std::span<const Part> parts,
                      const MemoryAttributes& memory, Device user) {
  require_valid(fits(descriptor, parts));
  const Id& exporter = descriptor.exporter;
  const ContextScope scope{user.ordinal()};
  if (descriptor.pool != 0) {
    const FileMessage batch = request_files(exporter, parts);
    if (batch.message.type != Message::Type::allocation)
      return {import_pool_block(descriptor, batch, memory, user)};
    // The driver does not open a handle in the process that made it.
    if (is_own_part(parts.front()))
      return {{reinterpret_cast<void*>(parts.front().address), [](void* /*start*/) {}}};
    return {open_cuda_ipc_handle(std::span{batch.message.bytes}.first<CU_IPC_HANDLE_SIZE>(), user)};
  }

  std::vector<PageRef> pages;
  std::vector<Part> missing;
  for (const Part& part : parts) {
    if (!pages.emplace_back(find_page(exporter, part))) missing.push_back(part);
  }
  // Pages come a few at a time, so that a large block needs no more files than a small one.
  for (std::span<const Part> rest = missing; !rest.empty();) {
    const FileMessage batch = request_files(exporter, rest);
    require_valid(batch.message.type == Message::Type::pages &&
                  batch.files.size() == std::min(rest.size(), Message::most_parts));
    for (const OpenFile& file : batch.files) {
      pages.push_back(import_page(exporter, rest.front(), file));
      rest = rest.subspan(1);
    }
  }
  return map_pages(exporter, parts, memory, user);
}

}  // namespace weir::detail

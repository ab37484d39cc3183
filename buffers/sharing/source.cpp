#include "buffers/sharing/source.hpp"

#include <absl/strings/str_cat.h>

#include <cstring>
#include <map>
#include <mutex>
#include <unordered_map>

#include <weir/runtime/error.hpp>

#include "buffers/sharing/cuda_ipc.hpp"
#include "buffers/sharing/threads.hpp"
#include "pools/pages/exported_pages.hpp"
#include "pools/pages/virtual_pages.hpp"
#include "runtime/driver/context.hpp"

namespace weir::detail {
namespace {

[[noreturn]] void refuse_export(const std::string& cause) {
  throw NotSupported{absl::StrCat(
      "cannot export: ", cause,
      ". Use `device`, `host-numa` or a StableResource, or `device-pool` or `pinned-pool` with "
      "handle-type=fd")};
}

/// Whether the driver turned down the kind of memory or of question, and did not just fail.
bool is_refusal(int code) noexcept {
  return code == CUDA_ERROR_INVALID_VALUE || code == CUDA_ERROR_NOT_SUPPORTED ||
         code == CUDA_ERROR_NOT_PERMITTED;
}

/// The page or the pool's block that holds `address`.
Range mapping_at(Address address) {
  if (const Range page = host_mapping_at(address); page.size() != 0) return page;
  CUdeviceptr start = 0;
  std::size_t size = 0;
  driver().mem_get_address_range(&start, &size, address);
  return {start, start + size};
}

/// What lies at the start of a part now. A page cannot be released while this lives.
class PhysicalPart {
 public:
  /// A page's handle or the address of a pool's block, each with what tells it from earlier ones.
  using Key = std::pair<std::uint64_t, std::uint64_t>;

  PhysicalPart(Address start, CUmemoryPool pool) : start_{start}, pool_{pool} {
    if (pool != nullptr) return;
    // An owner may map a new page under a live block, and get the same handle again. Not every
    // driver has this number for every kind of page.
    CUpointer_attribute question = CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID;
    void* answer = &serial_;
    const auto& call = driver().pointer_get_attributes;
    if (const CUresult result = call.unchecked(1U, &question, &answer, start); !is_refusal(result))
      call.check(result);
    driver().mem_retain_handle(&page_, reinterpret_cast<void*>(start));
  }
  PhysicalPart(const PhysicalPart&) = delete;
  PhysicalPart& operator=(const PhysicalPart&) = delete;
  ~PhysicalPart() {
    if (pool_ == nullptr) release_handle(page_);
  }

  [[nodiscard]] Key key() const noexcept {
    return pool_ != nullptr ? Key{start_, reinterpret_cast<std::uintptr_t>(pool_)}
                            : Key{page_, serial_};
  }

  [[nodiscard]] OpenFile open() const {
    int file = -1;
    if (pool_ != nullptr) {
      driver().pool_export(&file, pool_, as_file, 0U);
    } else {
      driver().mem_export(&file, page_, as_file, 0U);
    }
    return OpenFile{file};
  }

  void require_exportable() const {
    if (pool_ != nullptr) return static_cast<void>(open());
    CUmemAllocationProp properties{};
    driver().mem_properties(&properties, page_);
    if ((properties.requestedHandleTypes & as_file) == 0)
      refuse_export("its pages were made with no file descriptor");
  }

 private:
  Address start_;
  CUmemoryPool pool_;
  CUmemGenericAllocationHandle page_ = 0;
  std::uint64_t serial_ = 0;
};

/// The parts that shared blocks lie on. Thread-safe, with no driver call.
class SharedParts {
 public:
  struct Entry {
    PhysicalPart::Key key;
    int device = 0;
    CUmemoryPool pool = nullptr;
    /// It is from cuMemAlloc, and so cannot change under a live block.
    bool is_allocation = false;
    std::size_t blocks = 0;
    bool was_sent = false;

    [[nodiscard]] bool is_page() const noexcept { return pool == nullptr && !is_allocation; }
  };

  static SharedParts& get() {
    static auto* const parts = new SharedParts;
    return *parts;
  }

  /// Counts one more block on the part, and returns its id.
  std::uint64_t add(const Entry& part) {
    const std::lock_guard lock{mutex_};
    std::uint64_t& id = ids_[part.key];
    if (id == 0 && part.is_page()) ExportedPages::get().add(part.key.first);
    while (id == 0) std::memcpy(&id, random_id().data(), sizeof id);
    ++entries_.try_emplace(id, part).first->second.blocks;
    return id;
  }

  void remove(std::span<const Part> parts) noexcept {
    const DeferredReports after_the_lock;
    const std::lock_guard lock{mutex_};
    for (const Part& part : parts) {
      const auto found = entries_.find(part.id);
      if (found == entries_.end() || --found->second.blocks != 0) continue;
      if (found->second.is_page()) ExportedPages::get().remove(found->second.key.first);
      if (found->second.is_page() && found->second.was_sent) withdraw(part);
      ids_.erase(found->second.key);
      entries_.erase(found);
    }
  }

  bool contains(std::uint64_t id) {
    const std::lock_guard lock{mutex_};
    return entries_.contains(id);
  }

  std::optional<Entry> find_to_send(std::uint64_t id) {
    const std::lock_guard lock{mutex_};
    const auto found = entries_.find(id);
    if (found == entries_.end()) return {};
    found->second.was_sent = true;
    return found->second;
  }

  void add_importer(const std::shared_ptr<Channel>& importer) {
    const DeferredReports after_the_lock;
    const std::lock_guard lock{mutex_};
    std::erase_if(importers_, [](const auto& each) { return each.expired(); });
    importers_.push_back(importer);
    importer->post({Message::Type::claims});
  }

 private:
  void withdraw(const Part& part) noexcept {
    for (const std::weak_ptr<Channel>& importer : importers_) {
      if (const auto channel = importer.lock())
        channel->post(Message::listing(Message::Type::withdrawn, {&part, 1}));
    }
  }

  std::mutex mutex_;
  std::vector<std::weak_ptr<Channel>> importers_;
  std::map<PhysicalPart::Key, std::uint64_t> ids_;
  std::unordered_map<std::uint64_t, Entry> entries_;
};

void add_file(FileMessage& batch, const Part& part) {
  constexpr const char* gone =
      "it has freed or remapped this memory. Keep the memory until the import is made";
  const std::optional<SharedParts::Entry> entry = SharedParts::get().find_to_send(part.id);
  if (!entry) throw Error{gone};
  const ContextScope scope{entry->device};
  if (entry->is_allocation) {
    const CUipcMemHandle handle = get_cuda_ipc_handle(entry->key.first);
    std::memcpy(batch.message.bytes.data(), &handle, sizeof handle);
    batch.message.type = Message::Type::allocation;
    return;
  }
  const PhysicalPart physical{part.address, entry->pool};
  if (physical.key() != entry->key) throw Error{gone};
  batch.message.sizes.at(batch.files.size()) = part.size;
  batch.files.push_back(physical.open());
  if (entry->pool == nullptr) return;
  CUmemPoolPtrExportData data{};
  driver().pool_export_pointer(&data, part.address);
  std::memcpy(batch.message.bytes.data(), &data, sizeof data);
  batch.message.type = Message::Type::pool;
  batch.message.value = part.id;
}

}  // namespace

SharedSource::SharedSource(Range block, const MemoryAttributes& attributes) {
  if (attributes.kind != MemoryKind::device && attributes.kind != MemoryKind::pinned) {
    refuse_export("pageable and managed memory cannot be shared");
  }
  const int device = std::max(attributes.device, 0);
  const ContextScope scope{device};
  CUmemoryPool pool = nullptr;
  CUpointer_attribute question = CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE;
  void* answer = &pool;
  driver().pointer_get_attributes(1U, &question, &answer, block.start);
  const bool is_allocation =
      attributes.kind == MemoryKind::device && pool == nullptr && has_cuda_ipc_handle(block.start);
  try {
    if (!is_allocation) PhysicalPart{block.start, pool}.require_exportable();
  } catch (const DriverError& error) {
    if (!is_refusal(error.code())) throw;
    refuse_export(
        absl::StrCat("the driver has no file descriptor for this memory (", error.what(), ")"));
  }
  for (Address next = block.start; next < block.end;) {
    const Range range = mapping_at(next);
    Part& part = parts_->emplace_back(Part{.address = range.start, .size = range.size()});
    const PhysicalPart::Key key =
        is_allocation ? PhysicalPart::Key{range.start, 0} : PhysicalPart{range.start, pool}.key();
    part.id = SharedParts::get().add({key, device, pool, is_allocation});
    next = range.end;
  }
  if ((pool != nullptr || is_allocation) && parts_->size() > 1)
    refuse_export("the Buffer spans several of the driver's allocations");
  descriptor_ = {
      .gpu = uuid_of(device),
      .size = block.size(),
      .offset = block.start - parts_->front().address,
      .pool = is_allocation ? parts_->front().address : reinterpret_cast<std::uintptr_t>(pool),
      .numa_node = attributes.kind == MemoryKind::pinned ? attributes.numa_node : -1,
      .kind = attributes.kind};
}

void SharedSource::Unregister::operator()(const std::vector<Part>* parts) const noexcept {
  if (fork_guard.is_this_process() && !parts->empty()) SharedParts::get().remove(*parts);
  delete parts;
}

void accept_importer(const std::shared_ptr<Channel>& importer) {
  SharedParts::get().add_importer(importer);
}

bool is_own_part(const Part& part) { return SharedParts::get().contains(part.id); }

void send_files(const Socket& peer, std::span<const Part> parts, std::uint64_t total) {
  try {
    before_exit([&] {
      FileMessage batch{{.type = Message::Type::pages, .value = total}};
      for (const Part& part : parts) add_file(batch, part);
      if (!peer.send(batch.message, batch.files))
        throw Error{"it could not send file descriptors. Raise its `ulimit -n`"};
    });
  } catch (const std::exception& error) {
    peer.send(Message::failure(error.what()));
  }
}

}  // namespace weir::detail

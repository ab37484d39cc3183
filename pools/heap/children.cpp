// The heaps of regions and of spills. See Note [Children].
#include <absl/strings/str_cat.h>

#include <utility>

#include <weir/runtime/error.hpp>

#include "pools/heap/heap.hpp"
#include "pools/pages/pinned_extents.hpp"

namespace weir::detail {

struct Heap::Child {
  Heap heap;
  Child* next = nullptr;
};

void Heap::destroy_children() noexcept {
  for (Child* child = children_; child != nullptr;) delete std::exchange(child, child->next);
}

std::vector<HeapState*> Heap::states() const {
  std::vector<HeapState*> all{state_.get()};
  for (const Child* child = children_; child != nullptr; child = child->next)
    all.push_back(&child->heap.state());
  return all;
}

Heap* Heap::child_with(const void* pointer) const noexcept {
  for (Child* child = children_; child != nullptr; child = child->next) {
    if (child->heap.block_size(pointer) != 0) return &child->heap;
  }
  return nullptr;
}

std::size_t Heap::block_size(const void* pointer) const noexcept {
  std::size_t bytes = state_->blocks.find(reinterpret_cast<Address>(pointer)).bytes;
  for (const Child* child = children_; child != nullptr && bytes == 0; child = child->next)
    bytes = child->heap.state_->blocks.find(reinterpret_cast<Address>(pointer)).bytes;
  return bytes;
}

[[gnu::noinline]] void Heap::deallocate_in_child(void* pointer, std::size_t bytes,
                                                 StreamRef stream) noexcept {
  deallocate(pointer, bytes, stream);
}

Heap& Heap::child_for(const RegionInfo* region) {
  const auto find = [&] {
    Child* child = children_;
    while (child != nullptr && child->heap.state_->region != region) child = child->next;
    return child;
  };
  if (Child* known = find()) return known->heap;
  require_this_process();
  const DeferredReports after_the_lock;
  const std::lock_guard lock{adding_};
  if (Child* known = find()) return known->heap;
  const HeapOptions options{
      .budget = region != nullptr ? options_.budget : std::make_shared<Budget>(options_.spill),
      .slack = options_.slack,
      .idle_delay = options_.idle_delay,
      .region = region};
  std::unique_ptr<PageSource> source = region != nullptr
                                           ? state_->backing.source().clone()
                                           : PinnedExtents::in_place_of(Device{device_});
  auto* made = new Child{Heap{std::move(source), options}, children_};
  made->heap.state_->stays_awake = state_->stays_awake.load();
  children_ = made;
  return made->heap;
}

Heap& Heap::choose_heap() {
  if (owning_context_ != nullptr && owning_context_->was_reset())
    state_->backing.source().check_user(owning_context_->device());  // It throws.
  Heap& chosen = thread_region != nullptr && state_->has_regions ? child_for(thread_region) : *this;
  chosen.state_->require_awake();
  return chosen;
}

void* Heap::allocate_diverted(std::size_t bytes, StreamRef stream, std::size_t alignment) {
  Heap& chosen = choose_heap();
  try {
    void* pointer = chosen.allocate_here(bytes, stream, alignment);
    chosen.state_->scopes.add(pointer, bytes);
    return pointer;
  } catch (const OutOfMemory& error) {
    if (!can_spill() || !thread_spills.value_or(!DeviceFence::is_needed(stream))) throw;
    return spill(error, bytes, stream, alignment);
  }
}

void* Heap::spill(const OutOfMemory& cause, std::size_t bytes, StreamRef stream,
                  std::size_t alignment) {
  // A graph would stay slow long after the pressure is over.
  if (StreamUse{stream, device_}.is_capturing())
    throw OutOfMemory{absl::StrCat(cause.what(), ". Nothing is spilled during a capture")};
  Heap& host = child_for(nullptr);
  void* pointer = nullptr;
  try {
    pointer = host.allocate(bytes, stream, alignment);
  } catch (const OutOfMemory&) {
    throw OutOfMemory{absl::StrCat(
        cause.what(), ". Nor can it be spilled: ", format_bytes(host.state_->usage.live()),
        " of `spill=", format_bytes(options_.spill), "` are in use")};
  }
  if (!has_spilled_.exchange(true)) {
    warn(absl::StrCat("GPU ", device_, " is full, so a block of ", format_bytes(bytes),
                      " has been spilled to host memory, which is far slower. Later spills get no "
                      "warning; the statistics count them"));
  }
  return pointer;
}

}  // namespace weir::detail

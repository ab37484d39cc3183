#include "plugins/preload/allocations.hpp"

#include <absl/hash/hash.h>

#include <atomic>

#include "plugins/preload/ipc_handles.hpp"
#include "plugins/preload/memory_pools.hpp"
#include "plugins/preload/range_map.hpp"
#include "pools/heap/gpu_heaps.hpp"

namespace weir::preload {
namespace {

using detail::Address;

/// The driver counts its own ids from 1, so it never reaches these.
constexpr std::uint64_t first_allocation_id = std::uint64_t{1} << 61U;
constexpr std::uint64_t first_block_id = 2 * first_allocation_id;

RangeMap<Allocation>& allocations() {
  static auto* const all = new RangeMap<Allocation>;
  return *all;
}

}  // namespace

std::uint64_t ask_driver(CUpointer_attribute attribute, Address address) {
  std::uint64_t value = 0;
  void* answer = &value;
  detail::driver().pointer_get_attributes.unchecked(1U, &attribute, &answer, address);
  return value;
}

std::uint64_t add_allocation(Allocation allocation) {
  static std::atomic<std::uint64_t> next_id{first_allocation_id};
  const std::uint64_t id = allocation.id = next_id++;
  const std::shared_ptr<Pool> pool = allocation.pool;
  const std::size_t bytes = allocation.range.size();
  allocations().insert(std::move(allocation));
  if (pool) pool->add(bytes);
  return id;
}

bool remove_allocation(const Allocation& allocation) {
  if (!allocations().take(allocation.range, allocation.id)) return false;
  if (allocation.pool) allocation.pool->used -= allocation.range.size();
  withdraw_handle(allocation);
  return true;
}

std::optional<Allocation> find_allocation(Address address) {
  std::optional<Allocation> found = allocations().find(address);
  if (!found || found->context == nullptr || !found->context->was_reset()) return found;
  end_allocations_of(*found->context);
  return allocations().find(address);
}

std::optional<Allocation> find_allocation_or_block(Address address) {
  if (std::optional<Allocation> found = find_allocation(address)) return found;
  // For virtual memory, this is where its reservation starts.
  const Address lowest = ask_driver(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, address);
  if (lowest == 0) return {};
  for (const auto& heap : detail::gpu_heaps()) {
    if (!heap->stitches()) continue;
    if (const detail::Range block = heap->blocks.around(address, lowest); block.size() != 0)
      return Allocation{.range = block, .device = heap->traits().attributes.device};
  }
  return {};
}

// The end of a heap's block is not seen here. But what a library keeps under an id stays right for
// as long as the same addresses lead to the same pages, so the id is made of those.
std::uint64_t buffer_id(const Allocation& allocation) {
  if (allocation.id != 0) return allocation.id;
  const detail::ContextScope scope{allocation.device};
  std::size_t hash = absl::HashOf(allocation.range.start, allocation.range.end);
  for (Address next = allocation.range.start; next < allocation.range.end;) {
    CUdeviceptr page = 0;
    std::size_t size = 0;
    detail::driver().mem_get_address_range(&page, &size, next);
    hash = absl::HashOf(hash, ask_driver(CU_POINTER_ATTRIBUTE_BUFFER_ID, page),
                        ask_driver(CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID, page));
    next = page + size;
  }
  return first_block_id + hash % first_block_id;
}

void end_allocations_of(detail::Context& context) {
  for (Allocation& each : allocations().list()) {
    if (each.context != &context) continue;
    // A pool's memory outlasts a reset, unless the resource made it with cuMemAlloc.
    if (each.pool && ask_driver(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, each.range.start) != 0) {
      each.context = nullptr;
      allocations().insert(each);
    } else if (remove_allocation(each) && each.resource != nullptr) {
      each.resource->deallocate(pointer_to(each.range), each.range.size(), no_stream);
    }
  }
  close_handles_of(context);
}

}  // namespace weir::preload

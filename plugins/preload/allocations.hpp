// What the program takes for the driver's allocations, though the driver knows only their pages.
#pragma once

#include <memory>
#include <optional>

#include <weir/resources/resource.hpp>

#include "pools/pages/range.hpp"
#include "runtime/driver/context.hpp"

namespace weir::preload {

struct Pool;

struct Allocation {
  detail::Range range;
  /// Its buffer id. That of a heap's block is 0 here: see buffer_id().
  std::uint64_t id = 0;
  int device = 0;
  /// The context whose reset may end it.
  detail::Context* context = nullptr;
  /// Null unless an override has allocated it.
  const Resource* resource = nullptr;
  /// Null unless it is stream-ordered.
  std::shared_ptr<Pool> pool;
  bool is_imported = false;
};

/// Gives it an id that nothing else has had, and returns that.
std::uint64_t add_allocation(Allocation allocation);
/// False if another thread was first.
bool remove_allocation(const Allocation& allocation);
/// The one that was added and contains `address`.
std::optional<Allocation> find_allocation(detail::Address address);
/// The same, or else the live block of a stitching heap. Frameworks and Buffers get those without
/// an override, and pass them to the same libraries.
std::optional<Allocation> find_allocation_or_block(detail::Address address);
std::uint64_t buffer_id(const Allocation& allocation);

/// Ends what the driver's would have ended with `context`, which was reset.
void end_allocations_of(detail::Context& context);

/// What the driver says of `address`, or 0. No attribute has a larger value.
std::uint64_t ask_driver(CUpointer_attribute attribute, detail::Address address);

}  // namespace weir::preload

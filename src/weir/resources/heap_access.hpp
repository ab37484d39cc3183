#pragma once

#include <weir/resources/heap_resource.hpp>

namespace weir::detail {

/// `resource` is a HeapResource.
inline void set_heap_access(MemoryResource& resource, Peer peer) {
  static_cast<HeapResource&>(resource).heap().change_access(
      [&](PageSource& source, std::span<const Range> mapped) { source.set_access(peer, mapped); });
}

}  // namespace weir::detail

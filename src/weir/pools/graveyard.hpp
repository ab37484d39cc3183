#pragma once

#include <memory>

#include <weir/pools/heap_state.hpp>

namespace weir::detail {

/// Ends a heap without waiting for the GPU. Pages under queued work or a graph stay until that is
/// over, and a background thread then releases them.
void bury(std::unique_ptr<HeapState> heap) noexcept;

/// Releases now what the background thread would release soon. Returns whether there was any.
bool sweep_graveyard();

}  // namespace weir::detail

// cuIpcGetMemHandle and its fellows for blocks of virtual memory. A handle is a short form of a
// sharing descriptor, so the pages travel as those of an Export do.
#pragma once

#include "plugins/preload/allocations.hpp"

namespace weir::preload {

bool can_have_handle(const Allocation& allocation);
/// Its handle, if it has one, no longer opens.
void withdraw_handle(const Allocation& allocation);
/// Unmaps what was opened in `context`, which was reset.
void close_handles_of(const detail::Context& context);

}  // namespace weir::preload

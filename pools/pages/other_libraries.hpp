// UCX and NCCL take the page that holds a buffer's first byte for the whole buffer. This keeps them
// from doing so with blocks that span pages.
#pragma once

#include <optional>

namespace weir::detail {

/// The version, as in 122 for 1.22, of a UCX that has started with its CUDA transports before weir
/// could configure it. Empty if there is none.
std::optional<int> unconfigured_ucx();

/// Puts the settings that such blocks need in the environment, once. It reports each of the user's
/// that it replaces.
void configure_other_libraries();
/// The same for a command under `weir run --preload`. There they see whole blocks, and UCX keeps
/// all its transports.
void configure_other_libraries_for_preload();

}  // namespace weir::detail

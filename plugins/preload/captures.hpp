// Keeps count of the open captures, which the driver cannot be asked for.
#pragma once

#include "runtime/driver/context.hpp"

namespace weir::preload {

/// On any GPU.
bool has_open_capture();
/// On any stream of its GPU, by any thread.
bool has_open_capture(const detail::Context& context);

}  // namespace weir::preload

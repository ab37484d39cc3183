// The program's contexts: which of them weir can serve, and what a free waits for.
#pragma once

#include <optional>
#include <vector>

#include "runtime/driver/context.hpp"

namespace weir::preload {

/// Empty if the driver does not accept `handle`.
std::optional<int> device_of(CUcontext handle);
/// Null unless the program has one. This never makes a context.
detail::Context* active_primary_context(int device);
/// Null unless `handle` is a primary context, which is the only kind that weir serves.
detail::Context* as_primary_context(CUcontext handle);
/// These are null where the driver gives an error.
CUcontext current_context();
CUcontext context_of(CUstream stream);
/// The GPUs whose primary context has been seen here, and has not been reset.
std::vector<int> gpus_in_use();

/// Lets `peer` use what the default resource of `owner` gives out, and what is imported from there.
void grant_access(int owner, int peer);

/// Waits as cuMemFree does: for all work of the GPU, of the peers that have enabled access to it,
/// and of the current one. It fails as that would, and only then breaks a capture.
void wait_as_free_does(int device);

}  // namespace weir::preload

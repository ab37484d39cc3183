// Sharing for a framework that counts a block's users and orders their streams itself, as PyTorch
// does, so that weir only maps. Like framework.hpp, none of this is stable.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include <weir/runtime/device.hpp>

namespace weir::detail {

inline constexpr std::size_t cuda_ipc_handle_size = 64;

struct IpcExport {
  /// For memory from cuMemAlloc it is CUDA's own, and no other has cuda_ipc_handle_size bytes.
  /// Blocks that lie on the same pages at the same time have the same handle.
  std::string handle;
  /// Of the block, from what open_ipc_handle() returns.
  std::size_t offset = 0;
  /// Keep it for as long as the block. Dropping it neither waits nor calls the driver.
  std::shared_ptr<void> registration;
};

/// Throws NotSupported if the memory cannot be shared. `is_lasting` promises that the block keeps
/// its pages for as long as the registration, and importers then keep them imported that long too.
WEIR_API IpcExport get_ipc_handle(void* block, std::size_t bytes, bool is_lasting = false);

/// Whether the framework knows of an open capture on that GPU that was not announced.
using FindsCapture = bool (*)(Device device);

/// Maps the handle's memory for `user`. It asks the exporter only for pages that are not mapped
/// yet. It also takes the descriptor of an Export.
///
/// Dropping the last result that lies on a page waits for the GPUs that can use it, and unmaps it.
/// So hold no lock then. During a capture the page stays for close_idle_ipc_handles().
WEIR_API std::shared_ptr<void> open_ipc_handle(std::string_view handle, Device user,
                                               FindsCapture finds_capture);

/// Waits and unmaps what a capture has kept, unless one is open. Hold no lock.
WEIR_API void close_idle_ipc_handles(FindsCapture finds_capture) noexcept;

/// Lets `peer` use the memory of `owner` that is imported now or later.
WEIR_API void open_imports_to(Device owner, Device peer);

}  // namespace weir::detail

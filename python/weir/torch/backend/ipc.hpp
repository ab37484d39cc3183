// Storages that go between processes. PyTorch counts a storage's users and orders their streams
// itself, and frees it in the sender only once they have gone. So weir only maps it.
#pragma once

#include <memory>
#include <string_view>

#include "common.hpp"
#include "plugins/frameworks/ipc.hpp"

namespace weir::pytorch {

struct SentStorage {
  /// Receivers cache their storages by this handle and offset, which no other live block has.
  caching::ShareableHandle handle;
  /// Keep it until the block is freed.
  std::shared_ptr<void> registration;
};

/// get_ipc_handle() explains `is_lasting`.
SentStorage send_storage(void* block, std::size_t bytes, bool is_lasting);

/// For the current device. Dropping the result may wait for the GPU, so hold no lock then.
std::shared_ptr<void> receive_storage(std::string_view handle, detail::FindsCapture finds_capture);

}  // namespace weir::pytorch

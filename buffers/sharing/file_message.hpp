// What both sides of an export need to know of the memory.
#pragma once

#include <cstring>
#include <memory>
#include <vector>

#include "buffers/sharing/socket.hpp"
#include "runtime/driver/driver.hpp"

namespace weir::detail {

/// A message that grants memory, with its files.
struct FileMessage {
  Message message;
  std::vector<OpenFile> files;
};

inline constexpr CUmemAllocationHandleType as_file = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

/// The driver is asked once, since both sides need this for every block.
inline Id uuid_of(int device) {
  static const auto* const ids = [] {
    auto all = std::make_unique<std::vector<Id>>(static_cast<std::size_t>(driver().device_count));
    for (int ordinal = 0; Id & id : *all) {
      CUuuid uuid{};
      driver().device_get_uuid(&uuid, ordinal++);
      std::memcpy(id.data(), uuid.bytes, id.size());
    }
    return all.release();
  }();
  return ids->at(static_cast<std::size_t>(device));
}

inline void* os_handle(const OpenFile& file) {
  return reinterpret_cast<void*>(std::intptr_t{file.get()});
}

inline void release_handle(CUmemGenericAllocationHandle page) noexcept {
  reporting([page] { driver().mem_release.with_second_try(page); });
}

}  // namespace weir::detail

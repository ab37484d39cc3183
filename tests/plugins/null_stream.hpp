// Code for the legacy and for the per-thread default stream, in one program.
#pragma once

#include <weir/resources/resource.hpp>

namespace weir::test {

struct NullWrapper {
  [[nodiscard]] CUstream get() const { return nullptr; }
};

/// Makes six calls with a null stream. Each file that includes this has its own.
[[maybe_unused]] static void use_null_stream(const Resource& memory) {
  memory.deallocate(memory.allocate(1, nullptr), CUstream{});
  memory.deallocate(NullWrapper{}, memory.allocate(NullWrapper{}, 1), 1);
  memory.deallocate_async(memory.allocate_async(1, 256, NullWrapper{}), 1, 256, NullWrapper{});
}

void use_null_stream_per_thread(const Resource& memory);

}  // namespace weir::test

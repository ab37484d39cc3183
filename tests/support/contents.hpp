// Writing and checking memory in stream order, with no kernels.
#pragma once

#include <cuda.h>

#include <cstddef>
#include <cstdint>

namespace weir::test {

/// Repeats `word` over `bytes`, which need not be a multiple of four. `pointer` is 4-byte aligned.
void fill(void* pointer, std::size_t bytes, std::uint32_t word, CUstream stream);

/// What some memory holds at this point of a stream. Making one does not block.
///
/// Above 192 KiB it reads 64 KiB each from the head, the middle and the tail.
class Readback {
 public:
  Readback(const void* pointer, std::size_t bytes, CUstream stream);
  Readback(Readback&& other) noexcept;
  Readback& operator=(Readback&& other) = delete;
  ~Readback();

  /// Waits for the copy, which orders all later work after it. For a copy that was captured, the
  /// caller launches the graph and waits instead.
  [[nodiscard]] bool all_equal(std::uint32_t word);

 private:
  std::byte* copy_ = nullptr;
  std::size_t size_ = 0;
  CUevent copied_ = nullptr;
  bool complete_ = false;
};

}  // namespace weir::test

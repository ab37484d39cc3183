// Cheap use of a block in stream order, so that a wrong reuse shows as a race or a wrong word.
#pragma once

#include <cuda.h>

#include <cstddef>
#include <cstdint>
#include <deque>

namespace weir::test {

/// Touches a block's first and last word, and those at each multiple of 512 KiB, which are the same
/// bytes in every view of a page. It needs no test framework, and does not wait.
class Marks {
 public:
  /// The GPU cannot address pageable memory, so host functions stand in for it.
  explicit Marks(bool is_pageable) : is_pageable_{is_pageable} {}

  /// `bytes` is a multiple of four.
  void write(void* block, std::size_t bytes, std::uint32_t word, CUstream stream);
  /// Not on a capturing stream.
  void expect(void* block, std::size_t bytes, std::uint32_t word, CUstream stream);
  /// Once all work is complete. Throws Finding for a wrong word.
  void verify();

 private:
  struct Copy {
    std::uint32_t* to;
    const std::uint32_t* from;
    std::uint32_t word;
  };

  static void copy_on_cpu(Copy& copy, CUstream stream);

  bool is_pageable_;
  std::deque<Copy> writes_;
  std::deque<Copy> reads_;
};

}  // namespace weir::test

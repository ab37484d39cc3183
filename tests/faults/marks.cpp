#include "faults/marks.hpp"

#include <vector>

#include "faults/injector.hpp"
#include "support/pinned.hpp"
#include "support/scopes.hpp"

namespace weir::test {
namespace {

constexpr std::size_t mark_size = sizeof(std::uint32_t);

std::vector<std::uint32_t*> marks_of(void* block, std::size_t bytes) {
  constexpr std::size_t stride = 512_KiB;
  const CUdeviceptr last = address_of(block) + bytes - mark_size;
  std::vector<std::uint32_t*> marks;
  for (CUdeviceptr at = address_of(block); at < last; at = (at / stride + 1) * stride) {
    marks.push_back(static_cast<std::uint32_t*>(pointer_to(at)));
  }
  marks.push_back(static_cast<std::uint32_t*>(pointer_to(last)));
  return marks;
}

}  // namespace

void Marks::copy_on_cpu(Copy& copy, CUstream stream) {
  const CUhostFn run = [](void* data) {
    const Copy& job = *static_cast<Copy*>(data);
    *job.to = job.from != nullptr ? *job.from : job.word;
  };
  check(cuda().launch_host_func(stream, run, &copy));
}

void Marks::write(void* block, std::size_t bytes, std::uint32_t word, CUstream stream) {
  const HelperScope scope{stream};
  // The whole of a small block, since the next one may start anywhere in it.
  if (!is_pageable_ && bytes <= 16_KiB && address_of(block) % 2_MiB + bytes <= 2_MiB) {
    return check(cuda().memset_d32_async(address_of(block), word, bytes / mark_size, stream));
  }
  for (std::uint32_t* mark : marks_of(block, bytes)) {
    if (is_pageable_) {
      copy_on_cpu(writes_.emplace_back(Copy{mark, nullptr, word}), stream);
    } else {
      check(cuda().memset_d32_async(address_of(mark), word, 1, stream));
    }
  }
}

void Marks::expect(void* block, std::size_t bytes, std::uint32_t word, CUstream stream) {
  const HelperScope scope{stream};
  for (const std::uint32_t* mark : marks_of(block, bytes)) {
    auto* seen = reinterpret_cast<std::uint32_t*>(take_pinned(mark_size));
    *seen = ~word;
    Copy& read = reads_.emplace_back(Copy{seen, mark, word});
    if (is_pageable_) {
      copy_on_cpu(read, stream);
    } else {
      check(cuda().memcpy_async(address_of(seen), address_of(mark), mark_size, stream));
    }
  }
}

void Marks::verify() {
  for (; !reads_.empty(); reads_.pop_front()) {
    must(*reads_.front().to == reads_.front().word, "a block keeps what was written to it");
    recycle_pinned(reinterpret_cast<std::byte*>(reads_.front().to), mark_size);
  }
}

}  // namespace weir::test

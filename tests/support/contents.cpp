#include "support/contents.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "support/pinned.hpp"
#include "support/scopes.hpp"

namespace weir::test {
namespace {

constexpr std::size_t word_size = sizeof(std::uint32_t);
constexpr std::size_t sample_size = std::size_t{64} << 10;

std::size_t whole_words(std::size_t bytes) { return bytes - bytes % word_size; }

bool is_on_host(CUdeviceptr address) {
  CUpointer_attribute name = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
  unsigned type = 0;
  void* value = &type;
  return cuda().pointer_get_attributes(1, &name, &value, address) == CUDA_SUCCESS &&
         type == CU_MEMORYTYPE_HOST;
}

void copy_on_cpu(void* to, const void* from, std::size_t bytes, CUstream stream) {
  struct Copy {
    void* to;
    const void* from;
    std::size_t bytes;
  };
  const CUhostFn run = [](void* data) {
    const Copy& copy = *static_cast<Copy*>(data);
    std::memcpy(copy.to, copy.from, copy.bytes);
  };
  // Never freed, since a graph may run it again.
  check(cuda().launch_host_func(stream, run, new Copy{to, from, bytes}));
}

}  // namespace

void fill(void* pointer, std::size_t bytes, std::uint32_t word, CUstream stream) {
  const HelperScope scope{stream};
  const CUdeviceptr address = address_of(pointer);
  // On host virtual memory a memset may not span two pages.
  const std::size_t page = std::size_t{is_on_host(address) ? 2U : 1U << 30U} << 20U;
  const CUdeviceptr end = address + whole_words(bytes);
  for (CUdeviceptr start = address, stop = 0; start != end; start = stop) {
    stop = std::min<CUdeviceptr>(end, (start / page + 1) * page);
    check(cuda().memset_d32_async(start, word, (stop - start) / word_size, stream));
  }
  for (std::size_t at = whole_words(bytes); at < bytes; ++at, word >>= 8) {
    check(cuda().memset_d8_async(address + at, static_cast<unsigned char>(word), 1, stream));
  }
}

Readback::Readback(const void* pointer, std::size_t bytes, CUstream stream) {
  if (bytes == 0) return;
  const HelperScope scope{stream};
  const bool sampled = bytes > 3 * sample_size;
  size_ = sampled ? 3 * sample_size + bytes % word_size : bytes;
  copy_ = take_pinned(size_);
  std::memset(copy_, 0xdb, size_);  // So that a copy which never ran cannot pass.
  const auto read = [&](std::size_t to, std::size_t from, std::size_t size) {
    const std::byte* source = static_cast<const std::byte*>(pointer) + from;
    // A real driver would block the caller for a copy within the host.
    if (!is_simulated() && is_on_host(address_of(source))) {
      return copy_on_cpu(copy_ + to, source, size, stream);
    }
    check(cuda().memcpy_async(address_of(copy_ + to), address_of(source), size, stream));
  };
  if (sampled) {
    read(0, 0, sample_size);
    read(sample_size, whole_words((bytes - sample_size) / 2), sample_size);
    read(2 * sample_size, whole_words(bytes) - sample_size, size_ - 2 * sample_size);
  } else {
    read(0, 0, bytes);
  }
  CUstreamCaptureStatus status{};
  check(cuda().stream_is_capturing(stream, &status));
  if (status != CU_STREAM_CAPTURE_STATUS_NONE) return;
  check(cuda().event_create(&copied_, CU_EVENT_DISABLE_TIMING));
  check(cuda().event_record(copied_, stream));
}

Readback::Readback(Readback&& other) noexcept
    : copy_(other.copy_),
      size_(std::exchange(other.size_, 0)),
      copied_(std::exchange(other.copied_, nullptr)),
      complete_(std::exchange(other.complete_, false)) {}

// Waiting here would order later work and could hide a race, so an unread copy is not recycled.
Readback::~Readback() {
  if (complete_) recycle_pinned(copy_, size_);
  if (copied_ == nullptr) return;
  const Unobserved unobserved;
  cuda().event_destroy(copied_);
}

bool Readback::all_equal(std::uint32_t word) {
  if (copied_ != nullptr) {
    const Unobserved unobserved;
    const RelaxedScope relaxed;
    check(cuda().event_synchronize(copied_));
    check(cuda().event_destroy(std::exchange(copied_, nullptr)));
    complete_ = true;
  }
  if (size_ == 0) return true;
  // The first word is right, and every later byte equals the one a word before it.
  return std::memcmp(copy_, &word, std::min(size_, word_size)) == 0 &&
         (size_ <= word_size || std::memcmp(copy_, copy_ + word_size, size_ - word_size) == 0);
}

}  // namespace weir::test

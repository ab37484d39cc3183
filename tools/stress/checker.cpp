#include "tools/stress/checker.hpp"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <cstring>

#include "runtime/driver/context.hpp"

namespace weir::tools {
namespace {

constexpr std::size_t read_whole = 4_KiB;
constexpr std::size_t written_whole = 256_KiB;
/// A view keeps addresses modulo this, so large blocks that overlap have samples in common.
constexpr std::size_t stride = 2_MiB;

/// The head, the start of every page, and the tail.
template <class Visit>
void for_each_sample(const Slice& memory, const Visit& visit) {
  constexpr std::size_t size = Checker::sample_size;
  if (memory.size() <= read_whole) return visit(memory);
  visit(memory.slice(0, size));
  const std::size_t first = stride - reinterpret_cast<std::uintptr_t>(memory.data()) % stride;
  for (std::size_t offset = first; offset + size < memory.size(); offset += stride) {
    visit(memory.slice(offset, size));
  }
  visit(memory.slice(memory.size() - size));
}

/// Whole words, so that the next sample is aligned.
std::size_t room_for(const Slice& sample) { return (sample.size() + 3) / 4 * 4; }

/// The offset of the first wrong byte, or the size.
std::size_t matching_bytes(const std::byte* bytes, std::size_t size, std::uint32_t word) {
  std::size_t offset = 0;
  while (offset + sizeof word <= size && std::memcmp(bytes + offset, &word, sizeof word) == 0) {
    offset += sizeof word;
  }
  const auto* expected = reinterpret_cast<const std::byte*>(&word);
  while (offset < size && bytes[offset] == expected[offset % sizeof word]) ++offset;
  return offset;
}

}  // namespace

Pattern::Pattern(const Slice& memory, std::uint64_t random)
    : memory{memory},
      // Never 0, which is what new pages hold.
      word{static_cast<std::uint32_t>(memory.size() % 4 == 0 ? random | 1U
                                                             : (random % 255 + 1) * 0x01010101)} {}

Checker::Checker(bool has_gpu, const Mover& mover, StressTally& tally)
    : mover_{mover},
      tally_{tally},
      batch_size_{mover.has_kernel() ? 512_KiB : 256_KiB},
      staging_kind_{.kind = has_gpu ? MemoryKind::pinned : MemoryKind::host,
                    .host_accessible = true,
                    .device_accessible = has_gpu} {
  const std::size_t bytes = batches_.size() * batch_size_;
  if (!has_gpu) {
    staging_ = std::make_unique<std::byte[]>(bytes);
    return;
  }
  // Not from a resource, as those are what is on trial.
  void* pinned = nullptr;
  detail::driver().mem_host_alloc(&pinned, bytes, 0U);
  staging_ = {pinned, [](void* dying) { detail::driver().mem_free_host.unchecked(dying); }};
}

Slice Checker::room() const {
  return {static_cast<std::byte*>(staging_.get()) + current_ * batch_size_, batch_size_,
          staging_kind_};
}

void Checker::write(std::span<const Pattern> patterns, StreamRef stream) {
  moves_.clear();
  for (const Pattern& pattern : patterns) {
    const Slice& memory = pattern.memory;
    const auto put = [&](const Slice& part) { moves_.push_back({part, {}, pattern.word}); };
    // Only a GPU's own memory is so fast that all of every large block can be written.
    const bool is_fast = mover_.has_kernel() && !memory.attributes().host_accessible;
    if (is_fast || memory.size() <= written_whole || pattern.word % 31 == 0) {
      put(memory);
    } else {
      for_each_sample(memory, put);
    }
  }
  mover_.queue(moves_, stream);
}

void Checker::check(std::span<const Pattern> patterns, const StressStream& stream, std::size_t slot,
                    unsigned operations) {
  std::size_t bytes = 0;
  for (const Pattern& pattern : patterns) {
    for_each_sample(pattern.memory, [&](const Slice& sample) { bytes += room_for(sample); });
  }
  if (batches_[current_].used + bytes > batch_size_) next_batch();

  Batch& batch = batches_[current_];
  if (slot >= busy_.size()) busy_.resize(slot + 1);
  if (!busy_[slot]) busy_[slot] = stream;
  std::size_t used = batch.used;
  moves_.clear();
  for (const Pattern& pattern : patterns) {
    for_each_sample(pattern.memory, [&](const Slice& sample) {
      moves_.push_back({room().slice(used, sample.size()), sample});
      used += room_for(sample);
    });
  }
  mover_.queue(moves_, stream);
  for (const Pattern& pattern : patterns) batch.expected.push_back({pattern, operations});
  batch.used = used;
}

void Checker::let_go(std::size_t slot) {
  if (slot >= busy_.size() || !busy_[slot]) return;
  if (const auto mark = busy_[slot]->mark()) batches_[current_].copied.push_back(*mark);
  busy_[slot].reset();
}

void Checker::finish() {
  for (std::size_t i = 0; i < batches_.size(); ++i) next_batch();
}

void Checker::next_batch() {
  for (std::size_t slot = 0; slot < busy_.size(); ++slot) let_go(slot);
  current_ = (current_ + 1) % batches_.size();
  Batch& oldest = batches_[current_];
  for (const Event& event : oldest.copied) event.synchronize();

  const std::byte* next = room().data<std::byte>();
  std::uint64_t operations = 0;
  std::uint64_t large_operations = 0;
  for (const Expected& expected : oldest.expected) {
    const Slice& block = expected.pattern.memory;
    bool intact = true;
    for_each_sample(block, [&](const Slice& sample) {
      const std::size_t good = matching_bytes(next, sample.size(), expected.pattern.word);
      if (intact && good != sample.size()) {
        intact = false;
        tally_.fail(
            tally_.corruptions,
            absl::StrFormat("the block of %d bytes at %p repeats 0x%08x, but byte %d is 0x%02x",
                            block.size(), block.data(), expected.pattern.word,
                            sample.data<std::byte>() + good - block.data<std::byte>(),
                            std::to_integer<unsigned>(next[good])));
      }
      next += room_for(sample);
    });
    operations += expected.operations;
    if (block.size() > 1_MiB) large_operations += expected.operations;
  }
  tally_.operations += operations;
  tally_.large_operations += large_operations;
  oldest.expected.clear();
  oldest.copied.clear();
  oldest.used = 0;
}

}  // namespace weir::tools

#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "pools/heap/free_set.hpp"
#include "pools/heap/size_class.hpp"
#include "runtime/support/assert.hpp"
#include "runtime/support/spin_lock.hpp"

namespace weir::detail {

/// A stream cache's number and its epoch at one moment, or 0. StreamCache explains it.
using Origin = std::uint32_t;
inline constexpr unsigned origin_bits = 27;

/// What the heap knows about a live block. It is two words, so that it stays in registers.
struct Block {
  /// A view or a graph knows more about it.
  static constexpr std::uint64_t special = 1;
  /// It is rounded up to texture_alignment, so that its like leave no slivers between them.
  static constexpr std::uint64_t padded = unit;
  static constexpr unsigned origin_shift = 9;
  static_assert(unit + padded == texture_alignment);

  /// As requested. 0 if there is no such block.
  std::size_t bytes = 0;
  /// The flags, and above them the origin.
  std::uint64_t marks = 0;

  static Block of(std::size_t bytes, std::size_t alignment) noexcept {
    return {bytes, alignment >= texture_alignment ? padded : 0};
  }
  [[nodiscard]] std::size_t size() const noexcept {
    return round_up(bytes, unit + (marks & padded));
  }
  [[nodiscard]] bool is_special() const noexcept { return (marks & special) != 0; }
  [[nodiscard]] Origin origin() const noexcept {
    return static_cast<Origin>(marks >> origin_shift);
  }
};

/// Leads from a pointer to its live block without a lock: only a block's owner touches its entry.
/// It is a radix table over chunks of 1 MiB and cells of 32 KiB. Each holds the one block of its
/// own size or more that can start in it, so large blocks touch little of the table. Blocks smaller
/// than a cell go in a leaf that is made when first needed.
class BlockTable final : public Boundaries {
 public:
  BlockTable();
  BlockTable(const BlockTable&) = delete;
  BlockTable& operator=(const BlockTable&) = delete;
  ~BlockTable();

  /// Must precede any other use of these addresses, but for find() and remove().
  void cover(Range range);
  /// Takes back the leaves of addresses that have no block, and can get none meanwhile.
  void forget(Range range) noexcept;

  /// If it throws, nothing has changed.
  [[gnu::always_inline]] void add(Address address, Block block) {
    WEIR_ASSERT(block.bytes != 0 && find(address).bytes == 0);
    Segment& segment = *segment_of(address);
    Cell& cell = segment.cells[cell_of(address)];
    if (block.bytes >= cell_size) {
      Record& record = record_for(block.bytes, segment, address);
      record.bytes.store(std::exchange(block.bytes, 0), relaxed);
      return record.entry.store(pack(address, block), relaxed);
    }
    Leaf* leaf = cell.leaf.load(std::memory_order_acquire);
    if (leaf == nullptr) [[unlikely]] {
      leaf = make_leaf(address);
    }
    leaf->slots[slot_of(address)].store(pack(address, block), relaxed);
  }

  /// These two take any address. The block's size only speeds this up, and may be wrong.
  [[gnu::always_inline]] Block remove(Address address, std::size_t likely_bytes = 0) noexcept {
    const Found found = look_up(address, likely_bytes);
    if (found.entry == nullptr) [[unlikely]] {
      return {};
    }
    const Block block = unpack(found);
    found.entry->store(0, relaxed);
    return block;
  }
  [[nodiscard]] Block find(Address address) const noexcept {
    const Found found = look_up(address, 0);
    return found.entry != nullptr ? unpack(found) : Block{};
  }
  /// The block that contains `address` and starts no lower than `lowest`, or an empty range.
  [[nodiscard]] Range around(Address address, Address lowest) const noexcept;
  /// Calls `action` with each block that starts in `range`. It is slow.
  void for_each(Range range, const std::function<void(Address, Block)>& action) const;

  /// A chunk that lies only partly in `range` counts as large.
  void set_size_class(Range range, SizeClass size_class) noexcept;
  [[nodiscard]] SizeClass size_class_at(Address address) const noexcept {
    return segment_of(address)->chunks[chunk_of(address)].size_class.load(relaxed);
  }

  /// Boundaries are at least a cell apart.
  void set_boundary(Address address, bool is_boundary) noexcept;
  [[nodiscard]] bool is_boundary(Address address) const noexcept override;

 private:
  static constexpr std::memory_order relaxed = std::memory_order_relaxed;
  static constexpr std::size_t address_space = std::size_t{1} << 49U;
  static constexpr std::size_t segment_size = 4_GiB;
  static constexpr std::size_t chunk_size = 1_MiB;
  static constexpr std::size_t cell_size = 32_KiB;

  /// From the bottom: the tag of the address, the bytes and the marks.
  using Entry = std::atomic<std::uint64_t>;
  static constexpr unsigned bytes_shift = 13;
  static constexpr unsigned marks_shift = 64 - origin_bits - Block::origin_shift;
  static_assert(cell_size << bytes_shift == std::uint64_t{1} << marks_shift);

  struct alignas(64) Leaf {
    std::array<Entry, cell_size / unit> slots{};
  };
  /// For a block whose bytes do not fit in its entry.
  struct Record {
    Entry entry;
    std::atomic<std::size_t> bytes;
  };
  struct alignas(32) Cell {
    Record record;
    std::atomic<Leaf*> leaf;
  };
  /// The chunks of a page share no pair of cache lines with another page, which another thread has.
  struct alignas(64) Chunk {
    Record record;
    std::atomic<SizeClass> size_class;
    std::atomic<bool> has_leaves;
  };
  /// These two are zeroed pages from the kernel, so what is never touched costs nothing.
  struct Segment {
    std::array<Chunk, segment_size / chunk_size> chunks;
    std::array<Cell, segment_size / cell_size> cells;
    std::array<std::atomic<std::uint8_t>, segment_size / cell_size> boundaries;
  };
  using Root = std::array<std::atomic<Segment*>, address_space / segment_size>;

  /// Sizes are too random for a branch.
  static Record& record_for(std::size_t bytes, Segment& segment, Address address) noexcept {
    const std::array records{&segment.chunks[chunk_of(address)].record,
                             &segment.cells[cell_of(address)].record};
    return *records[bytes - 1 < chunk_size - 1 ? 1 : 0];
  }
  static std::uint64_t pack(Address address, Block block) noexcept {
    return block.marks << marks_shift | block.bytes << bytes_shift | tag_of(address);
  }
  struct Found {
    Entry* entry = nullptr;
    /// Those that are not in the entry.
    std::size_t bytes = 0;
  };
  static Block unpack(Found found) noexcept {
    const std::uint64_t bits = found.entry->load(relaxed);
    return {found.bytes | (bits >> bytes_shift) % cell_size, bits >> marks_shift};
  }
  [[gnu::always_inline]] Found look_up(Address address, std::size_t likely_bytes) const noexcept {
    const bool is_possible = (address & ~(address_space - unit)) == 0;
    Segment* segment = is_possible ? segment_of(address) : nullptr;
    if (segment == nullptr) [[unlikely]] {
      return {};
    }
    const auto is_it = [&](const Entry& entry) {
      return entry.load(relaxed) % (1U << bytes_shift) == tag_of(address);
    };
    Cell& cell = segment->cells[cell_of(address)];
    Record& chunk = segment->chunks[chunk_of(address)].record;
    // A branch on the hint is resolved long before one on the table would be.
    if (likely_bytes - 1 >= cell_size - 1) {
      Record& likely = record_for(likely_bytes, *segment, address);
      if (is_it(likely.entry)) return {&likely.entry, likely.bytes.load(relaxed)};
    }
    if (Leaf* leaf = cell.leaf.load(std::memory_order_acquire)) {
      if (Entry& slot = leaf->slots[slot_of(address)]; is_it(slot)) return {&slot};
    }
    for (Record* record : {&cell.record, &chunk}) {
      if (is_it(record->entry)) return {&record->entry, record->bytes.load(relaxed)};
    }
    return {};
  }

  /// Never 0.
  static std::uint64_t tag_of(Address address) noexcept { return address % chunk_size / unit + 1; }
  static std::size_t chunk_of(Address address) noexcept {
    return address % segment_size / chunk_size;
  }
  static std::size_t cell_of(Address address) noexcept {
    return address % segment_size / cell_size;
  }
  static std::size_t slot_of(Address address) noexcept { return address % cell_size / unit; }
  [[nodiscard]] Segment* segment_of(Address address) const noexcept {
    return (*root_)[address / segment_size].load(std::memory_order_acquire);
  }
  [[nodiscard]] Chunk& chunk_at(Address address) const noexcept {
    return segment_of(address)->chunks[chunk_of(address)];
  }
  [[nodiscard]] Cell& cell_at(Address address) const noexcept {
    return segment_of(address)->cells[cell_of(address)];
  }
  Leaf* make_leaf(Address address);

  Root* root_;
  alignas(64) SpinLock lock_;
  std::vector<Segment*> segments_ ABSL_GUARDED_BY(lock_);
  /// None is freed before the table, since a bad free may be looking at it.
  std::vector<std::unique_ptr<Leaf>> leaves_ ABSL_GUARDED_BY(lock_);
  /// It has room for all of them.
  std::vector<Leaf*> spare_leaves_ ABSL_GUARDED_BY(lock_);
};

}  // namespace weir::detail

#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include <weir/pools/free_set.hpp>
#include <weir/runtime/spin_lock.hpp>

namespace weir::detail {

/// Leads from a pointer to its live block without a lock: only a block's owner touches its entry.
/// It is a radix table over cells of 32 KiB. At most one block of that size or more starts in a
/// cell, and the cell holds it; smaller ones go in a leaf that is made when first needed.
class BlockTable final : public Seams {
 public:
  struct Block {
    /// As requested. 0 if there is no such block.
    std::size_t bytes = 0;
    /// Whether a view or a graph knows more about it.
    bool special = false;
  };

  BlockTable();
  BlockTable(const BlockTable&) = delete;
  BlockTable& operator=(const BlockTable&) = delete;
  ~BlockTable();

  /// Must precede any other use of these addresses, but for remove().
  void cover(Range range);

  /// If it throws, nothing has changed.
  void add(Address address, Block block) {
    Cell& cell = segment_of(address)->cells[cell_of(address)];
    if (block.bytes >= cell_size) {
      cell.large.store(block.bytes << 8U | slot_of(address) << 1U | (block.special ? 1U : 0U),
                       relaxed);
      return;
    }
    Leaf* leaf = cell.leaf.load(std::memory_order_acquire);
    if (leaf == nullptr) [[unlikely]] {
      leaf = make_leaf(cell);
    }
    leaf->slots[slot_of(address)].store(
        static_cast<std::uint16_t>(block.bytes << 1U | (block.special ? 1U : 0U)), relaxed);
  }

  /// Takes any address.
  Block remove(Address address) noexcept {
    if ((address & ~(address_space - unit)) != 0) return {};
    Segment* segment = segment_of(address);
    if (segment == nullptr) return {};
    Cell& cell = segment->cells[cell_of(address)];
    const std::uint64_t large = cell.large.load(relaxed);
    if (large != 0 && (large & 0xffU) >> 1U == slot_of(address)) {
      cell.large.store(0, relaxed);
      return {large >> 8U, (large & 1U) != 0};
    }
    Leaf* leaf = cell.leaf.load(std::memory_order_acquire);
    if (leaf == nullptr) return {};
    std::atomic<std::uint16_t>& slot = leaf->slots[slot_of(address)];
    const std::size_t small = slot.load(relaxed);
    slot.store(0, relaxed);
    return {small >> 1U, (small & 1U) != 0};
  }

  /// Whether so many leaves have been made that tidy() is due.
  [[nodiscard]] bool is_crowded() const noexcept { return is_crowded_.load(relaxed); }
  /// Takes back the empty leaves, which small blocks leave behind as they wander. It must not race
  /// with add().
  void tidy() noexcept;

  /// Seams are at least a cell apart.
  void set_seam(Address address, bool is_seam) noexcept;
  [[nodiscard]] bool is_seam(Address address) const noexcept override;

 private:
  static constexpr std::memory_order relaxed = std::memory_order_relaxed;
  static constexpr std::size_t address_space = std::size_t{1} << 49U;
  static constexpr std::size_t segment_size = 4_GiB;
  static constexpr std::size_t cell_size = 32_KiB;
  static constexpr std::size_t first_tidy = 8192;

  struct alignas(64) Leaf {
    std::array<std::atomic<std::uint16_t>, cell_size / unit> slots{};
  };
  struct Cell {
    std::atomic<std::uint64_t> large;
    std::atomic<Leaf*> leaf;
  };
  /// These two are zeroed pages from the kernel, so what is never touched costs nothing.
  struct Segment {
    std::array<Cell, segment_size / cell_size> cells;
    std::array<std::atomic<std::uint8_t>, segment_size / cell_size> seams;
  };
  using Root = std::array<std::atomic<Segment*>, address_space / segment_size>;

  static std::size_t cell_of(Address address) noexcept {
    return address % segment_size / cell_size;
  }
  static std::size_t slot_of(Address address) noexcept { return address % cell_size / unit; }
  [[nodiscard]] Segment* segment_of(Address address) const noexcept {
    return (*root_)[address / segment_size].load(std::memory_order_acquire);
  }
  Leaf* make_leaf(Cell& cell);

  Root* root_;
  std::atomic<bool> is_crowded_{false};
  alignas(64) SpinLock lock_;
  std::vector<Segment*> segments_ ABSL_GUARDED_BY(lock_);
  /// Those with no cell come last. None is freed, since a bad free may be looking at it.
  std::vector<std::pair<std::unique_ptr<Leaf>, Cell*>> leaves_ ABSL_GUARDED_BY(lock_);
  std::size_t leaves_in_use_ ABSL_GUARDED_BY(lock_) = 0;
  std::size_t next_tidy_ ABSL_GUARDED_BY(lock_) = first_tidy;
};

}  // namespace weir::detail

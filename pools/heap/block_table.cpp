#include "pools/heap/block_table.hpp"

#include <sys/mman.h>

#include <bit>
#include <new>

#include <weir/runtime/error.hpp>

namespace weir::detail {
namespace {

template <class T>
T* map_zeroed() {
  void* memory = mmap(nullptr, sizeof(T), PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc{};
  madvise(memory, sizeof(T), MADV_NOHUGEPAGE);
  return static_cast<T*>(memory);
}

}  // namespace

BlockTable::BlockTable() : root_{map_zeroed<Root>()} {}

BlockTable::~BlockTable() {
  for (Segment* segment : segments_) munmap(segment, sizeof(Segment));
  munmap(root_, sizeof(Root));
}

void BlockTable::cover(Range range) {
  if (range.end >= address_space) throw NotSupported{"weir cannot use addresses of over 49 bits"};
  const Locked locked{lock_};
  for (std::size_t index = range.start / segment_size; index <= range.end / segment_size; ++index) {
    if ((*root_)[index].load(relaxed) != nullptr) continue;
    segments_.reserve(segments_.size() + 1);
    segments_.push_back(map_zeroed<Segment>());
    (*root_)[index].store(segments_.back(), std::memory_order_release);
  }
}

BlockTable::Leaf* BlockTable::make_leaf(Address address) {
  Cell& cell = cell_at(address);
  const Locked locked{lock_};
  if (Leaf* leaf = cell.leaf.load(relaxed)) return leaf;
  if (spare_leaves_.empty()) {
    spare_leaves_.reserve(std::bit_ceil(leaves_.size() + 1));
    spare_leaves_.push_back(leaves_.emplace_back(std::make_unique<Leaf>()).get());
  }
  chunk_at(address).has_leaves.store(true, relaxed);
  cell.leaf.store(spare_leaves_.back(), std::memory_order_release);
  spare_leaves_.pop_back();
  return cell.leaf.load(relaxed);
}

void BlockTable::forget(Range range) noexcept {
  const Range whole = aligned_part(range, chunk_size);
  for (Address chunk = whole.start; chunk < whole.end; chunk += chunk_size) {
    if (!chunk_at(chunk).has_leaves.exchange(false, relaxed)) continue;
    const Locked locked{lock_};
    for (Address cell = chunk; cell < chunk + chunk_size; cell += cell_size) {
      if (Leaf* leaf = cell_at(cell).leaf.exchange(nullptr, relaxed)) spare_leaves_.push_back(leaf);
    }
  }
}

void BlockTable::for_each(Range range, const std::function<void(Address, Block)>& action) const {
  const auto visit = [&](const Entry& entry, Address chunk) {
    const std::uint64_t tag = entry.load(relaxed) % (1U << bytes_shift);
    const Address address = chunk + (tag - 1) * unit;
    if (tag != 0 && range.start <= address && address < range.end) action(address, find(address));
  };
  for (Address chunk = round_down(range.start, chunk_size); chunk < range.end;
       chunk += chunk_size) {
    if (segment_of(chunk) == nullptr) continue;  // Only the start of a view is covered.
    visit(chunk_at(chunk).record.entry, chunk);
    for (Address cell = chunk; cell < chunk + chunk_size; cell += cell_size) {
      visit(cell_at(cell).record.entry, chunk);
      const Leaf* leaf = cell_at(cell).leaf.load(std::memory_order_acquire);
      if (leaf == nullptr) continue;
      for (const Entry& slot : leaf->slots) visit(slot, chunk);
    }
  }
}

Range BlockTable::around(Address address, Address lowest) const noexcept {
  Range found;
  const auto is_in = [&](Address start) {
    found = {start, start + find(start).bytes};
    return found.start <= address && address < found.end;
  };
  const auto is_in_block_of = [&](const Record& record, Address place) {
    const std::uint64_t tag = record.entry.load(relaxed) % (1U << bytes_shift);
    return tag != 0 && is_in(round_down(place, chunk_size) + (tag - 1) * unit);
  };
  if (address >= address_space) return {};
  // A block of each level starts at most that level's largest size before the address.
  for (std::size_t back = 0; back < cell_size; back += unit) {
    if (is_in(round_down(address, unit) - back)) return found;
  }
  for (std::size_t back = 0; back <= std::min(chunk_size, address); back += cell_size) {
    const Address place = address - back;
    if (segment_of(place) != nullptr && is_in_block_of(cell_at(place).record, place)) return found;
  }
  for (Address end = round_down(address, chunk_size) + chunk_size; end > lowest;
       end -= chunk_size) {
    const Address place = end - chunk_size;
    if (segment_of(place) != nullptr && is_in_block_of(chunk_at(place).record, place)) return found;
  }
  return {};
}

void BlockTable::set_size_class(Range range, SizeClass size_class) noexcept {
  for (Address chunk = round_down(range.start, chunk_size); chunk < range.end;
       chunk += chunk_size) {
    const bool is_whole = range.start <= chunk && chunk + chunk_size <= range.end;
    chunk_at(chunk).size_class.store(is_whole ? size_class : large_class, relaxed);
  }
}

void BlockTable::set_boundary(Address address, bool is_boundary) noexcept {
  segment_of(address)->boundaries[cell_of(address)].store(
      static_cast<std::uint8_t>(is_boundary ? slot_of(address) + 1 : 0), relaxed);
}

bool BlockTable::is_boundary(Address address) const noexcept {
  return segment_of(address)->boundaries[cell_of(address)].load(relaxed) == slot_of(address) + 1;
}

}  // namespace weir::detail

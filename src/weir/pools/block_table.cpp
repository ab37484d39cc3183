#include <weir/pools/block_table.hpp>

#include <sys/mman.h>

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

BlockTable::Leaf* BlockTable::make_leaf(Cell& cell) {
  const Locked locked{lock_};
  if (cell.leaf.load(relaxed) == nullptr) {
    leaves_.push_back(std::make_unique<Leaf>());
    cell.leaf.store(leaves_.back().get(), std::memory_order_release);
  }
  return cell.leaf.load(relaxed);
}

void BlockTable::set_seam(Address address, bool is_seam) noexcept {
  segment_of(address)->seams[cell_of(address)].store(
      static_cast<std::uint8_t>(is_seam ? slot_of(address) + 1 : 0), relaxed);
}

bool BlockTable::is_seam(Address address) const noexcept {
  return segment_of(address)->seams[cell_of(address)].load(relaxed) == slot_of(address) + 1;
}

}  // namespace weir::detail

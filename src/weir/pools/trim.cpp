#include <weir/pools/trim.hpp>

#include <algorithm>
#include <mutex>
#include <vector>

#include <weir/pools/chores.hpp>
#include <weir/pools/scraps.hpp>
#include <weir/runtime/error.hpp>
#include <weir/runtime/marks.hpp>

namespace weir::detail {
namespace {

/// The whole pages of `clean` that can go, highest first, so that what stays is compact.
Ranges choose_pages(HeapState& heap, const Ranges& clean, std::size_t excess) {
  Ranges chosen;
  for (auto range = clean.rbegin(); range != clean.rend(); ++range) {
    if (range->size() < heap.backing.granularity()) continue;
    const Range run = heap.pages.whole_pages(*range);
    if (run.size() == 0) continue;
    for (const MappingPtr& page : heap.pages.pages_in(run)) {
      if (run.end - page->range.start > excess) continue;
      chosen.push_back({page->range.start, run.end});
      excess -= chosen.back().size();
      break;
    }
  }
  std::reverse(chosen.begin(), chosen.end());
  return chosen;
}

}  // namespace

std::size_t trim(HeapState& heap, std::size_t keep, Patience patience) {
  if (heap.backing.held() <= keep) return 0;
  {
    const std::shared_lock gate{heap.gate};
    heap.arenas.reap();
    heap.lanes.yield_all(nullptr);
  }
  if (patience != Patience::poll) {
    for (const Commons::Ticket& ticket : heap.commons.tickets()) {
      for (const FencePtr& fence : ticket.fences) {
        fence->insist();
        if (patience == Patience::wait) fence->synchronize();
      }
    }
  }

  std::shared_lock gate{heap.gate};
  heap.commons.poll(true);
  const Ranges clean = heap.commons.take_clean();
  const Ranges gone = choose_pages(heap, clean, minus_or_zero(heap.backing.held(), keep));
  FreeSet rest{heap.seams()};
  rest.insert(clean);
  for (const Range& run : gone) rest.cut(containing(clean, run)->end, run);
  heap.commons.add_clean(rest.take_all());

  heap.views.forget(gone);
  std::vector<std::vector<MappingPtr>> pages;
  for (const Range& run : gone) pages.push_back(heap.pages.remove(run));
  if (!heap.stitches()) gate.unlock();  // Freeing an extent waits for the GPU.
  pages.clear();
  if (!gone.empty()) mark(heap.traits().name, "trimmed", total_size(gone));
  heap.backing.retry_cleanup();
  return total_size(gone);
}

void bury(std::unique_ptr<HeapState> heap) noexcept {
  reporting([&] {
    if (heap->ledger.live() == 0) return;
    const std::string owners = heap->owners.largest(heap->ledger.live());
    throw Error{"a `" + heap->traits().name + "` resource was destroyed with " +
                format_bytes(heap->ledger.live()) + " still allocated" +
                (owners.empty() ? "" : " (" + owners + ")") +
                ". Those pages are leaked, so that no pointer dangles. Free every "
                "block first, or use Buffers"};
  });
  reporting([&] {
    heap->lanes.retire_all();
    trim(*heap, 0, Patience::insist);
  });
  if (heap->backing.held() == 0) return;
  reporting([&] {
    const std::shared_ptr<HeapState> waiting{
        heap.release(),
        [](HeapState* gone) { gone->backing.held() == 0 ? delete gone : abandon(gone); }};
    add_chore([waiting] {
      const bool released_any = trim(*waiting, 0, Patience::poll) != 0;
      return Progress{released_any,
                      waiting->backing.held() == 0 ||
                          (waiting->pending_bytes() == 0 && waiting->ledger.live() != 0)};
    });
  });
}

std::size_t largest_request(HeapState& heap) {
  FreeSet free{heap.seams()};
  std::size_t idle = 0;
  std::size_t largest = 0;
  std::size_t tail = 0;
  {
    const std::unique_lock gate{heap.gate};
    heap.arenas.reap();
    heap.commons.poll(true);
    // Or a block that goes from one lane to another meanwhile would count twice.
    heap.lanes.while_all_stand_still([&] {
      free.insert(heap.commons.list());
      for (Lane* lane = heap.lanes.newest(); lane != nullptr; lane = lane->older) {
        free.insert(lane->free().list());
        if (lane->timeline) free.insert(lane->recent);
      }
    });
    for (const Range& range : free.list()) largest = std::max(largest, range.size());
    const Scraps scraps{heap.pages, free.list(Scraps::least_hole), unit};
    idle = heap.stitches() ? scraps.bytes() : total_size(scraps.whole);
    tail = heap.pages.best_tail(free, 0);
  }
  const std::size_t available = heap.backing.source().available();
  const std::size_t room =
      std::min(heap.backing.room(), round_down(available, heap.backing.granularity()));
  // Another thread's trim may have turned some of what was idle into room.
  return std::min(heap.backing.ceiling(),
                  std::max(largest, std::max(idle, tail < 1_MiB ? 0 : tail) + room));
}

}  // namespace weir::detail

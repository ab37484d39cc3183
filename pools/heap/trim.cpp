#include "pools/heap/trim.hpp"

#include <algorithm>
#include <mutex>
#include <vector>

#include "runtime/support/marks.hpp"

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

/// Takes `gone` out of the heap, and puts the rest of `clean` in the central free list. Both are
/// sorted. The pages are released with the result.
std::vector<MappingPtr> remove_pages(HeapState& heap, const Ranges& clean, const Ranges& gone) {
  heap.central.add_clean(subtract(clean, gone));
  std::vector<MappingPtr> pages;
  if (gone.empty()) return pages;
  heap.views.forget(gone);
  for (const Range& run : gone) {
    const std::vector<MappingPtr> more = heap.pages.remove(run);
    pages.insert(pages.end(), more.begin(), more.end());
  }
  mark(heap.traits().name, "trimmed", total_size(gone));
  return pages;
}

}  // namespace

std::size_t trim(HeapState& heap, std::size_t keep, Unfinished unfinished) {
  if (heap.backing.held() <= keep) return 0;
  const DeferredReports after_the_gate;
  {
    const std::shared_lock gate{heap.gate};
    heap.arenas.collect_finished();
    heap.transfers.flush_all();
  }
  if (unfinished != Unfinished::skip) {
    for (const CentralFreeList::Ticket& ticket : heap.central.tickets()) {
      for (const FencePtr& fence : ticket.fences) {
        fence->force_record();
        if (unfinished == Unfinished::wait) fence->synchronize();
      }
    }
  }

  const std::shared_lock trimming = heap.backing.budget().begin_trim();
  std::shared_lock gate{heap.gate};
  heap.central.poll_all();
  Ranges clean = heap.central.take_clean(large_class, {});
  append(clean, heap.central.take_clean(small_class, {}));
  std::sort(clean.begin(), clean.end());
  // One extent can have parts of both classes.
  const Ranges runs = joined(clean, [&](Address address) { return heap.joins_at(address); });
  const Ranges gone = choose_pages(heap, runs, minus_or_zero(heap.backing.held(), keep));
  std::vector<MappingPtr> pages = remove_pages(heap, clean, gone);
  if (!heap.stitches()) gate.unlock();  // Freeing an extent waits for the GPU.
  pages.clear();
  heap.backing.retry_cleanup();
  return total_size(gone);
}

bool change_size_class(HeapState& heap, Ranges clean, SizeClass wanted) {
  std::sort(clean.begin(), clean.end());
  const std::size_t small_page = heap.backing.granularity();
  // An extent cannot be released without a wait, and the initial size is to be used as it is. A
  // part of a large page then stands for a small one.
  const bool may_release = wanted == small_class && heap.stitches() && !heap.growth.is_initial();
  Ranges pages;
  for (const Range& range : clean) {
    const Range run = may_release ? heap.pages.whole_pages(range) : aligned_part(range, small_page);
    if (run.size() == 0) continue;
    pages.push_back(run);
    if (wanted == large_class) continue;
    pages = {may_release ? heap.pages.page_at(run.start)
                         : Range{run.start, run.start + small_page}};
    break;
  }
  if (may_release && total_size(pages) > small_page) {
    remove_pages(heap, clean, pages);
  } else {
    Ranges all = subtract(clean, pages);
    append(all, pages);
    for (const Range& run : pages) heap.blocks.set_size_class(run, wanted);
    heap.central.add_clean(all);
  }
  return !pages.empty();
}

}  // namespace weir::detail

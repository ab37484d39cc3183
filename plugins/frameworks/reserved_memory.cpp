#include "plugins/frameworks/reserved_memory.hpp"

#include <absl/strings/str_cat.h>

#include <mutex>

#include <weir/resources/adaptors.hpp>
#include <weir/runtime/error.hpp>

#include "resources/heap_access.hpp"

namespace weir::detail {

struct ReservedMemory::State {
  explicit State(const Resource& upstream)
      : heap{heap_behind(upstream)},
        resource{heap != nullptr ? upstream : LimitAdaptor{upstream, unlimited}},
        own_budget{heap != nullptr ? unlimited : upstream.statistics().limit},
        budget{heap != nullptr ? heap->state().backing.budget() : own_budget} {}

  /// Without a heap, the budget has only the foreign segments, and the resource gets the rest.
  void pass_on_room() {
    if (heap != nullptr) return;
    const std::lock_guard latest_wins{passing};
    resource.set_limit(budget.limit() == unlimited ? unlimited : budget.room());
  }

  const Heap* heap;
  Resource resource;
  Budget own_budget;
  Budget& budget;
  std::mutex passing;
};

ReservedMemory::ReservedMemory(const Resource& resource)
    : state_{std::make_unique<State>(resource)} {}
ReservedMemory::~ReservedMemory() = default;

const Resource& ReservedMemory::resource() const noexcept { return state_->resource; }

void ReservedMemory::claim(std::size_t bytes) {
  Budget& budget = state_->budget;
  const std::size_t beside = state_->heap != nullptr ? 0 : resource().statistics().live_bytes;
  while (bytes > minus_or_zero(budget.room(), beside) || !budget.claim(bytes)) {
    if (bytes <= budget.limit() &&
        budget.release_from_others(nullptr, minus_or_zero(bytes, budget.room()))) {
      continue;
    }
    throw OutOfMemory{absl::StrCat(
        "out of memory: ", format_bytes(bytes), " from outside the heap would pass the limit of ",
        format_bytes(budget.limit()), ". Free some memory, or raise the limit")};
  }
  state_->pass_on_room();
}

void ReservedMemory::cancel(std::size_t bytes) noexcept {
  state_->budget.release(bytes);
  reporting([&] { state_->pass_on_room(); });
}

void ReservedMemory::add_segment(std::size_t bytes) noexcept { state_->budget.add_page(bytes); }

void ReservedMemory::remove_segment(std::size_t bytes) noexcept {
  state_->budget.remove_page(bytes);
  reporting([&] { state_->pass_on_room(); });
}

std::size_t ReservedMemory::limit() const noexcept { return state_->budget.limit(); }

void ReservedMemory::set_limit(std::size_t limit) {
  state_->budget.set_limit(limit);
  state_->pass_on_room();
  const std::size_t foreign = minus_or_zero(figures().bytes, resource().statistics().held_bytes);
  if (figures().bytes > limit) resource().trim(minus_or_zero(limit, foreign));
}

ReservedMemory::Figures ReservedMemory::figures() const {
  const Budget::Usage usage = state_->budget.usage();
  const Statistics beside = state_->heap != nullptr ? Statistics{} : resource().statistics();
  return {.bytes = usage.bytes + beside.held_bytes,
          .peak_bytes = usage.peak_bytes + beside.peak_held_bytes,
          .pages = usage.pages,
          .peak_pages = usage.peak_pages,
          .bytes_created = usage.bytes_created,
          .pages_created = usage.pages_created};
}

void ReservedMemory::reset_peaks() {
  state_->budget.reset_peak();
  resource().reset_peaks();
}

}  // namespace weir::detail

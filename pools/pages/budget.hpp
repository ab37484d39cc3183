#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <shared_mutex>
#include <vector>

#include "runtime/support/spin_lock.hpp"

namespace weir::detail {

/// An exact limit on held bytes, which several heaps can share. Thread-safe.
class Budget {
 public:
  /// Something that holds bytes of the budget, and may be able to do without some.
  class Member {
   public:
    /// Returns how many it gave back, which may be more or fewer.
    virtual std::size_t release_idle(std::size_t bytes, bool may_wait_for_device) = 0;

   protected:
    ~Member() = default;
  };

  /// The pages that exist, as against the bytes that are only claimed so far.
  struct Usage {
    std::size_t bytes = 0;
    std::size_t peak_bytes = 0;
    /// No reset lowers this one.
    std::size_t lifetime_peak_bytes = 0;
    std::size_t pages = 0;
    std::size_t peak_pages = 0;
    std::size_t bytes_created = 0;
    std::size_t pages_created = 0;
  };

  explicit Budget(std::size_t limit) : limit_{limit} {}

  /// False, with no change, if that would pass the limit.
  [[nodiscard]] bool claim(std::size_t bytes) noexcept;
  void release(std::size_t bytes) noexcept { claimed_ -= bytes; }

  /// Turns claimed bytes into a page.
  void add_page(std::size_t bytes) noexcept { merge_pages(0, bytes); }
  /// So many pages become one, which also has `bytes` that were claimed.
  void merge_pages(std::size_t pages, std::size_t bytes) noexcept;
  /// This releases its claim too.
  void remove_page(std::size_t bytes) noexcept;
  [[nodiscard]] Usage usage() const noexcept;
  void reset_peak() noexcept;

  [[nodiscard]] std::size_t room() const noexcept;
  [[nodiscard]] std::size_t limit() const noexcept { return limit_; }
  /// What is claimed beyond it stays, but nothing is added.
  void set_limit(std::size_t limit) noexcept { limit_ = limit; }

  void join(std::weak_ptr<Member> member);
  /// A trim holds this while it has pages that are in no heap, and still count.
  [[nodiscard]] std::shared_lock<std::shared_mutex> begin_trim() {
    return std::shared_lock{trimming_};
  }
  /// Asks the members other than `asker` for up to `bytes`, waits for the trims of other threads,
  /// and returns whether any bytes came. Hold no lock, since a member may be asking the same of the
  /// caller.
  bool release_from_others(const Member* asker, std::size_t bytes,
                           bool may_wait_for_device = false);

 private:
  std::atomic<std::size_t> limit_;
  std::atomic<std::size_t> claimed_{0};
  std::shared_mutex trimming_;
  mutable SpinLock lock_;
  Usage usage_ ABSL_GUARDED_BY(lock_);
  std::vector<std::weak_ptr<Member>> members_ ABSL_GUARDED_BY(lock_);
};

}  // namespace weir::detail

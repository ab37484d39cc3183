#include "pools/pages/budget.hpp"

#include <algorithm>
#include <mutex>
#include <utility>

#include "pools/pages/range.hpp"

namespace weir::detail {

bool Budget::claim(std::size_t bytes) noexcept {
  for (std::size_t claimed = claimed_; bytes <= minus_or_zero(limit_, claimed);) {
    if (claimed_.compare_exchange_weak(claimed, claimed + bytes)) return true;
  }
  return false;
}

void Budget::merge_pages(std::size_t pages, std::size_t bytes) noexcept {
  const Locked locked{lock_};
  usage_.pages -= pages;
  usage_.bytes += bytes;
  usage_.peak_bytes = std::max(usage_.peak_bytes, usage_.bytes);
  usage_.lifetime_peak_bytes = std::max(usage_.lifetime_peak_bytes, usage_.bytes);
  usage_.bytes_created += bytes;
  usage_.peak_pages = std::max(usage_.peak_pages, ++usage_.pages);
  ++usage_.pages_created;
}

void Budget::remove_page(std::size_t bytes) noexcept {
  const Locked locked{lock_};
  usage_.bytes -= bytes;
  --usage_.pages;
  release(bytes);
}

Budget::Usage Budget::usage() const noexcept {
  const Locked locked{lock_};
  return usage_;
}

void Budget::reset_peak() noexcept {
  const Locked locked{lock_};
  usage_.peak_bytes = usage_.bytes;
  usage_.peak_pages = usage_.pages;
}

std::size_t Budget::room() const noexcept { return minus_or_zero(limit_, claimed_); }

void Budget::join(std::weak_ptr<Member> member) {
  const Locked locked{lock_};
  std::erase_if(members_, [](const auto& known) { return known.expired(); });
  members_.push_back(std::move(member));
}

bool Budget::release_from_others(const Member* asker, std::size_t bytes, bool may_wait_for_device) {
  const std::size_t claimed = claimed_;
  std::vector<std::weak_ptr<Member>> members;
  {
    const Locked locked{lock_};
    members = members_;
  }
  std::size_t released = 0;
  for (const auto& known : members) {
    const std::shared_ptr<Member> member = known.lock();
    if (member && member.get() != asker && released < bytes) {
      released += member->release_idle(bytes - released, may_wait_for_device);
    }
  }
  const std::unique_lock no_trim{trimming_};
  return released != 0 || claimed_ < claimed;
}

}  // namespace weir::detail

#include "sim/driver/history.hpp"

#include <iterator>

namespace weir::sim {
namespace {

void add_read(std::vector<History::Use>& reads, const Op& op) {
  // Pruning only when full, and then leaving room, keeps many concurrent readers linear.
  if (reads.size() == reads.capacity()) {
    std::erase_if(reads, [&](const History::Use& read) { return op.comes_after(read.stamp); });
    reads.reserve(2 * reads.size());
  }
  reads.push_back({op.stamp, op.stream_id, false});
}

}  // namespace

std::optional<History::Use> History::find_race(std::size_t begin, std::size_t end, bool write,
                                               const Op& op) const {
  for (auto at = std::prev(spans_.upper_bound(begin)); at != spans_.end() && at->first < end;
       ++at) {
    const Span& span = at->second;
    if (!op.comes_after(span.written.stamp)) return span.written;
    if (!write) continue;
    for (const Use& read : span.reads) {
      if (!op.comes_after(read.stamp)) return read;
    }
  }
  return std::nullopt;
}

void History::record(std::size_t begin, std::size_t end, bool write, const Op& op) {
  const auto first = split_at(begin);
  const auto last = split_at(end);
  if (write) {
    first->second = {{op.stamp, op.stream_id, true}};
    spans_.erase(std::next(first), last);
  } else {
    for (auto at = first; at != last; ++at) add_read(at->second.reads, op);
  }
}

History::Spans::iterator History::split_at(std::size_t offset) {
  const auto holder = std::prev(spans_.upper_bound(offset));
  return spans_.try_emplace(holder, offset, holder->second);
}

}  // namespace weir::sim

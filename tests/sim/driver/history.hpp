// The race detector.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "sim/driver/scheduler.hpp"

namespace weir::sim {

/// Who last wrote each byte of some physical memory, and who has read it since.
class History {
 public:
  struct Use {
    Stamp stamp;
    std::uint64_t stream_id = 0;
    bool write = false;
  };

  /// An earlier use that `op` would race with, if there is one.
  [[nodiscard]] std::optional<Use> find_race(std::size_t begin, std::size_t end, bool write,
                                             const Op& op) const;
  void record(std::size_t begin, std::size_t end, bool write, const Op& op);

 private:
  struct Span {
    Use written;
    std::vector<Use> reads;
  };
  using Spans = std::map<std::size_t, Span>;

  Spans::iterator split_at(std::size_t offset);

  Spans spans_{{0, {}}};  // Each reaches to the next.
};

}  // namespace weir::sim

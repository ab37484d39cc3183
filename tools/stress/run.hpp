#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <mutex>
#include <string>
#include <vector>

#include <weir/resources/resource.hpp>

namespace weir::tools {

struct StressPlan {
  unsigned threads = 1;
  unsigned streams = 4;
  std::uint64_t seed = 0;
  /// Live bytes swing around it, and the largest block follows from it.
  std::size_t limit = 1_GiB;
  /// Holds the resource to what the heap promises beyond any resource: held bytes stay under the
  /// limit and all go at a trim, the CPU may write a new block at once if it can reach it, every
  /// alignment is served, and a thread may exit with work pending.
  bool is_heap = false;
  /// For a default resource: threads move between regions, and all memory sleeps now and then.
  bool sleeps = false;
};

/// What a run has done so far. Any thread may read the counts at any time.
class StressTally {
 public:
  using Count = std::atomic<std::uint64_t>;

  /// Allocations and frees, of blocks whose contents have been compared.
  Count operations{0};
  /// Those on blocks over 1 MiB.
  Count large_operations{0};
  Count corruptions{0};
  /// Whatever else went wrong.
  Count errors{0};
  Count leaked_bytes{0};
  Count out_of_memory{0};
  Count recoveries{0};
  Count stalls{0};
  Count frees_on_other_streams{0};
  Count frees_on_other_threads{0};
  Count streams_replaced{0};
  Count threads_replaced{0};
  Count trims{0};
  Count captures{0};
  Count replays{0};
  Count sleeps{0};

  /// Adds to `count`, and keeps the first few messages.
  void fail(Count& count, std::string message, std::uint64_t amount = 1);
  [[nodiscard]] bool failed() const { return corruptions + errors + leaked_bytes != 0; }
  [[nodiscard]] std::vector<std::string> failures() const;

 private:
  mutable std::mutex mutex_;
  std::vector<std::string> failures_;
};

/// Runs until something fails or `go_on`, which is asked many times a second, says no.
/// It takes over the error handler meanwhile.
void run_stress(const Resource& resource, const StressPlan& plan, StressTally& tally,
                const std::function<bool()>& go_on);

}  // namespace weir::tools

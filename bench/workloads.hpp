#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace weir::bench {

/// Threads that each replace one of their live blocks, again and again, on a stream of their own.
struct Churn {
  std::string name;
  std::size_t threads;
  /// For each thread.
  std::size_t live;
  /// Sizes are log-uniform between these.
  std::size_t smallest, largest;
};

struct Step {
  std::uint32_t slot, size;
};

/// One thread's steps, the same for every allocator. Long, so that none can learn them by heart.
const std::vector<Step>& steps_of(const Churn& churn, std::size_t thread);

/// A log, read ahead so that parsing is not timed.
struct Job {
  struct Call {
    bool allocates;
    std::uint32_t slot, lane;
    std::size_t size;
  };

  std::vector<Call> calls;
  std::size_t slots = 0, lanes = 0, peak_live = 0;
};

const Job& job_of(const std::string& name);

const std::vector<Churn>& churns();
/// The logs in traces/.
std::vector<std::string> job_names();

}  // namespace weir::bench

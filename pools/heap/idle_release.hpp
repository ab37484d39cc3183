#pragma once

#include <chrono>
#include <memory>
#include <utility>

#include "pools/heap/heap_state.hpp"

namespace weir::detail {

/// Gives back what a heap has not needed for a whole period.
class IdleRelease {
 public:
  void end_period(HeapState& heap);

 private:
  /// The live and the held bytes.
  using State = std::pair<std::size_t, std::size_t>;

  /// These are as of the last release.
  std::size_t highest_peak_ = 0;
  /// Empty if live bytes have peaked since.
  State last_;
  std::uint64_t graphs_gone_ = 0;
};

/// Starts a thread that does so with periods of `delay`, and ends after the
/// heap. It is no deferred task, since it may wait for the GPU as `empty_cache` does.
void release_when_idle(const std::shared_ptr<HeapState>& heap, std::chrono::duration<double> delay);

}  // namespace weir::detail

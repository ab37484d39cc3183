#pragma once

#include <cstdint>
#include <optional>

#include <weir/runtime/fence.hpp>

namespace weir::detail {

/// The capture that a stream is in.
struct Capture {
  /// Empty if there is none, or it has been invalidated and so will never run.
  static std::optional<Capture> on(CUstream stream);

  /// Completes when the graph, its clones and its executables are gone and have finished running.
  [[nodiscard]] FencePtr graph_fence() const;

  cuuint64_t id = 0;
  CUgraph graph = nullptr;
};

}  // namespace weir::detail

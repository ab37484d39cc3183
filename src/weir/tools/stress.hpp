#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace weir::tools {

struct StressOptions {
  std::string resource;
  std::optional<std::string> limit;
  double seconds = 10;
  unsigned threads = 4;
  /// Of each thread.
  unsigned streams = 4;
  /// Drawn at random if there is none.
  std::optional<std::uint64_t> seed;
  bool json = false;
};

/// `weir stress`: prints the result, and returns whether the resource passed.
bool stress(const StressOptions& options);

}  // namespace weir::tools

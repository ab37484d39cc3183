#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace weir::tools {

struct ReplayOptions {
  std::string log;
  std::string resource;
  std::optional<std::string> limit;
  std::uint32_t repeat = 1;
  bool json = false;
};

/// `weir replay`: runs a log through a resource and prints the result.
void replay(const ReplayOptions& options);

}  // namespace weir::tools

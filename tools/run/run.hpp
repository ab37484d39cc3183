#pragma once

#include <optional>
#include <string>
#include <vector>

namespace weir::tools {

struct RunOptions {
  /// As `key=value`, or several with commas. They are added to WEIR_CONF in this order.
  std::vector<std::string> settings;
  bool preload = false;
  bool summary = false;
  bool compare = false;
  std::optional<std::string> json;
  std::optional<std::string> report;
  std::vector<std::string> command;
};

/// `weir run`. This process becomes the command, or ends as it did.
[[noreturn]] void run_command(const RunOptions& options);

}  // namespace weir::tools

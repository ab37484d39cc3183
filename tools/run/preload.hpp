#pragma once

#include <map>
#include <optional>
#include <string>

namespace weir::tools {

/// Variables and their values. One with no value is not set.
using Environment = std::map<std::string, std::optional<std::string>>;

/// Sets the variables that put every later child under the shim in plugins/preload, and returns
/// what they were. Without a driver that weir can use, it changes nothing.
Environment preload_in_children();

void restore(const Environment& variables);

}  // namespace weir::tools

#pragma once

#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace weir::fuzz {

// Each target defines these two, and is linked with property_test.cpp or with fuzzer.cpp.

/// Valid inputs, from which the others are made.
std::vector<std::string> seeds();
/// Whether the target takes `input`. It throws only if a property does not hold.
bool accepts(std::string_view input);

inline void require(bool holds, const char* property) {
  if (!holds) throw std::logic_error{property};
}

}  // namespace weir::fuzz

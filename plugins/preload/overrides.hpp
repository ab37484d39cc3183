// Declares every override. They may throw, and run only once the program has initialised the
// driver.
#pragma once

#include <type_traits>

#include "plugins/preload/calls.hpp"

namespace weir::preload {

#define WEIR_DECLARE(member, name, version, symbol, count) \
  std::remove_pointer_t<decltype(Overrides::member)> member;
WEIR_PRELOAD_CALLS(WEIR_DECLARE)
#undef WEIR_DECLARE

}  // namespace weir::preload

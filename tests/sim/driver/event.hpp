#pragma once

#include <cstddef>

namespace weir::sim {

std::size_t live_events();

}  // namespace weir::sim

#pragma once

#include <weir/pools/range.hpp>

namespace weir::detail {

/// Throws for the failed system call: OutOfMemory if errno says so, and else Error.
[[noreturn]] void throw_system_error(const char* call);

/// Private, anonymous memory that a forked child does not inherit.
Address map_anonymous(std::size_t bytes, std::size_t alignment, int protection);

std::size_t physical_memory();

}  // namespace weir::detail

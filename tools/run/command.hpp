#pragma once

#include <string>
#include <vector>

namespace weir::tools {

using Command = std::vector<std::string>;

/// The Python package sets it to its interpreter and that one's flags, a line each.
inline constexpr const char* interpreter_variable = "WEIR_RUN_PYTHON";

/// Puts the interpreter before what Python would take: `-m`, `-c`, `-`, or a script, a folder or an
/// archive. Anything else is a program, here or on the path. Without the package, an executable
/// script runs by itself, and the rest needs `any_python`, which takes the path's python3.
Command resolve_command(Command words, bool any_python);

}  // namespace weir::tools

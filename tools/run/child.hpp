// Starts the command. Both ways throw InvalidArgument if it cannot be started.
#pragma once

#include <functional>

#include "tools/run/command.hpp"

namespace weir::tools {

[[noreturn]] void become(const Command& command);

struct ChildEnd {
  /// As waitpid gives it.
  int status = 0;
  /// Whether the child or this process was told to stop. A child may then exit in any way.
  bool was_interrupted = false;
};

/// Passes on the signals that this process is sent, and calls `sample` often meanwhile, unless that
/// is empty.
ChildEnd run_child(const Command& command, const std::function<void()>& sample);

/// Exits with that status, or dies of that signal.
[[noreturn]] void end_like(int status);

}  // namespace weir::tools

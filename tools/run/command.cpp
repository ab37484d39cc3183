#include "tools/run/command.hpp"

#include <absl/strings/str_split.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include <weir/runtime/error.hpp>

namespace weir::tools {
namespace {

std::string first_line(const std::filesystem::path& path) {
  std::string start(256, '\0');
  std::ifstream{path}.getline(start.data(), std::ssize(start));
  return start;
}

bool is_executable_script(const std::filesystem::path& path) {
  std::error_code error;
  return is_regular_file(path, error) && access(path.c_str(), X_OK) == 0 &&
         first_line(path).starts_with("#!");
}

bool is_for_python(const std::filesystem::path& path) {
  if (path.extension() == ".py" || path.native().starts_with('-')) return true;
  std::error_code error;
  if (is_directory(path, error)) {
    return exists(path / "__main__.py", error) || exists(path / "__main__.pyc", error);
  }
  // Reading from a pipe, such as /dev/stdin, would take the script's first line away.
  if (!is_regular_file(path, error)) return exists(path, error);
  // A program may be executable and not readable.
  if (access(path.c_str(), R_OK) != 0) return false;
  const std::string start = first_line(path);
  if (start.starts_with("#!")) return start.find("python") != std::string::npos;
  return !start.starts_with("\177ELF") && path.extension() != ".sh";
}

}  // namespace

Command resolve_command(Command words, bool any_python) {
  std::string& first = words.front();
  const char* interpreter = std::getenv(interpreter_variable);
  if (!is_for_python(first) || (interpreter == nullptr && is_executable_script(first))) {
    std::error_code error;
    if (first.find('/') == std::string::npos && std::filesystem::is_regular_file(first, error))
      first.insert(0, "./");
    return words;
  }
  if (interpreter == nullptr && !any_python) {
    throw InvalidArgument{"`" + first +
                          "` is for Python, which needs weir's Python package. Install that, and "
                          "use `python -m weir run`; or add --preload"};
  }
  Command command = absl::StrSplit(interpreter != nullptr ? interpreter : "python3", '\n');
  command.insert(command.end(), words.begin(), words.end());
  return command;
}

}  // namespace weir::tools

#include "tools/shell.hpp"

#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <stdexcept>

namespace weir::test {

namespace fs = std::filesystem;

Shell::Shell() {
  std::string name = fs::temp_directory_path() / "weir-test-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) throw std::runtime_error{"cannot make " + name};
  folder_ = name;
  const fs::path build = fs::read_symlink("/proc/self/exe").parent_path().parent_path();
  fs::create_directory_symlink(build / "bin", folder_ / "bin");
  fs::create_directory_symlink(build / "traces", folder_ / "traces");
}

Shell::~Shell() {
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

std::string Shell::write(const std::string& name, std::string_view content) const {
  std::ofstream{path(name), std::ios::binary} << content;
  return path(name);
}

std::string Shell::read(const std::string& name) const {
  std::ostringstream content;
  content << std::ifstream{path(name), std::ios::binary}.rdbuf();
  return content.str();
}

Outcome Shell::run(const std::string& command) const {
  // Relative entries of the library path must survive the change of folder.
  std::string libraries;
  const char* variable = std::getenv("LD_LIBRARY_PATH");
  std::istringstream entries{variable != nullptr ? variable : ""};
  for (std::string entry; std::getline(entries, entry, ':');) {
    if (!entry.empty()) libraries += (libraries.empty() ? "" : ":") + fs::absolute(entry).string();
  }
  const std::string script =
      R"(cd "$0" && export PATH="$0/bin:$PATH" LD_LIBRARY_PATH="$1" && exec </dev/null >out 2>err; )" +
      command;
  const std::array<const char*, 6> arguments{
      "sh", "-c", script.c_str(), folder_.c_str(), libraries.c_str(), nullptr};
  pid_t child = 0;
  int status = 0;
  rusage usage{};
  if (posix_spawnp(&child, "sh", nullptr, nullptr, const_cast<char**>(arguments.data()), environ) !=
          0 ||
      wait4(child, &status, 0, &usage) != child) {
    throw std::runtime_error{"cannot run " + command};
  }
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, read("out"), read("err"), usage.ru_maxrss};
}

}  // namespace weir::test

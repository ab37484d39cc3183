#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace weir::test {

struct Outcome {
  int status = -1;
  std::string out;
  std::string err;
  long peak_kib = 0;
};

/// A temporary folder to write files and run commands in.
class Shell {
 public:
  Shell();
  Shell(const Shell&) = delete;
  Shell& operator=(const Shell&) = delete;
  ~Shell();

  [[nodiscard]] std::string path(const std::string& name) const { return folder_ / name; }
  /// Returns the file's path.
  std::string write(const std::string& name, std::string_view content) const;
  [[nodiscard]] std::string read(const std::string& name) const;
  /// The command sees this build's `weir`, and the logs in `traces/`.
  [[nodiscard]] Outcome run(const std::string& command) const;

 private:
  std::filesystem::path folder_;
};

}  // namespace weir::test

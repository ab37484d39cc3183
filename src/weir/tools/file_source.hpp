#pragma once

#include <cstddef>
#include <cstdio>
#include <memory>
#include <span>
#include <string>

namespace weir::tools {

/// The bytes of a file, a pipe or standard input.
class FileSource {
 public:
  /// `-` is standard input. If `repeatable`, what cannot seek is copied to a temporary file.
  FileSource(const std::string& path, bool repeatable);

  /// Fills `buffer`, unless the input ends first. Returns the number of bytes.
  std::size_t read(std::span<char> buffer);
  /// Starts again. Call it only at the end of a repeatable source.
  void rewind();

 private:
  struct Close {
    void operator()(std::FILE* file) const noexcept;
  };
  using File = std::unique_ptr<std::FILE, Close>;

  static File make_spool();

  File file_;
  File spool_;
  long start_ = 0;  // standard input may be a file that someone has begun to read
};

}  // namespace weir::tools

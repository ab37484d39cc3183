#pragma once

#include <cstddef>
#include <fstream>
#include <string>

namespace weir::test {

/// Writes a log as it goes, so that a long one costs the test no memory.
class LogWriter {
 public:
  struct Block {
    std::size_t pointer, size, stream;
  };

  explicit LogWriter(const std::string& path) : file_{path} {
    file_ << "Thread,Time,Action,Pointer,Size,Stream\n";
  }
  Block allocate(std::size_t size, std::size_t stream = 0) {
    const Block block{next_ += 256, size, stream};
    write("allocate", block);
    return block;
  }
  void free(const Block& block) { write("free", block); }

 private:
  void write(const char* action, const Block& block) {
    file_ << "1,0," << action << ",0x" << std::hex << block.pointer << ',' << std::dec << block.size
          << ",0x" << std::hex << block.stream << '\n';
  }

  std::ofstream file_;
  std::size_t next_ = 0;
};

}  // namespace weir::test

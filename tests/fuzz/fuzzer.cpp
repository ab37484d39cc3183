// Runs a target under libFuzzer. A property that does not hold ends the process.
#include <cstdint>
#include <cstdio>

#include "fuzz/target.hpp"

/// Puts the seeds into the corpus, which is the last argument.
extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments) {
  int index = 0;
  for (const std::string& seed : weir::fuzz::seeds()) {
    const std::string path = (*arguments)[*count - 1] + ("/seed" + std::to_string(index++));
    std::FILE* file = std::fopen(path.c_str(), "wb");
    if (file == nullptr) break;  // The argument is one input to run again.
    std::fwrite(seed.data(), 1, seed.size(), file);
    std::fclose(file);
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  weir::fuzz::accepts({data, size});
  return 0;
}

// Imports the buffer that example-producer lends it, checks the numbers there, and doubles them.

#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <iostream>

#include <weir/weir.hpp>

int main() try {
  if (weir::Device::count() == 0) {
    std::cout << "This example needs a GPU.\n";
    return 77;
  }
  std::array<std::byte, 1024> descriptor{};
  const ssize_t size = recv(STDIN_FILENO, descriptor.data(), descriptor.size(), 0);
  if (size <= 0) throw std::runtime_error{"no descriptor came. Start it through example-producer"};

  const weir::Device gpu{0};
  const weir::Stream stream{gpu};
  weir::Buffer buffer =
      weir::import_buffer({descriptor.data(), static_cast<std::size_t>(size)}, stream);
  send(STDIN_FILENO, "!", 1, MSG_NOSIGNAL);

  // A kernel could work on buffer.data() directly. This example uses the CPU, and needs no nvcc.
  const weir::Buffer numbers{weir::PinnedResource{gpu}, buffer.size(), stream};
  weir::copy(numbers, buffer, stream);
  stream.synchronize();
  int* number = numbers.data<int>();
  for (std::size_t i = 0; i < numbers.size() / sizeof(int); ++i) {
    if (number[i] != static_cast<int>(i)) throw std::runtime_error{"a number is wrong"};
    number[i] *= 2;
  }
  weir::copy(buffer, numbers, stream);
  buffer.close();  // The producer's stream goes on after that copy.
  stream.synchronize();
  return 0;
} catch (const std::exception& error) {
  std::cerr << "consumer: " << error.what() << '\n';
  return 1;
}

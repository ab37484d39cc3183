// Fills a buffer on the GPU, lends it to a consumer process, and checks what that leaves in it.
//
//   example-producer path/to/example-consumer

#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <iostream>
#include <numeric>

#include <weir/weir.hpp>

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument{"give it the path of example-consumer"};
  if (weir::Device::count() == 0) {
    std::cout << "This example needs a GPU.\n";
    return 77;
  }
  constexpr std::size_t count = 1 << 20;
  const weir::Device gpu{0};
  const weir::Stream stream{gpu};
  const weir::Buffer numbers{weir::PinnedResource{gpu}, count * sizeof(int), stream};
  weir::Buffer buffer{weir::DeviceResource{gpu}, numbers.size(), stream};
  std::iota(numbers.data<int>(), numbers.data<int>() + count, 0);
  weir::copy(buffer, numbers, stream);

  // The copy may still be queued: the consumer's stream will follow it.
  const weir::Export shared{buffer};

  // Any channel can carry the descriptor. Here it is the consumer's standard input.
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw std::runtime_error{"socketpair failed"};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
  pid_t consumer = 0;
  const int result = posix_spawn(&consumer, argv[1], &actions, nullptr, argv + 1, environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  if (result != 0) throw std::runtime_error{"cannot start the consumer"};
  send(ends[0], shared.descriptor().data(), shared.descriptor().size(), MSG_NOSIGNAL);
  char imported = 0;
  if (recv(ends[0], &imported, 1, 0) != 1) throw std::runtime_error{"the consumer did not import"};

  shared.wait_for_importers(stream);  // On the GPU, until the consumer has closed its Buffer.
  weir::copy(numbers, buffer, stream);
  stream.synchronize();

  int status = -1;
  waitpid(consumer, &status, 0);
  bool is_right = status == 0;
  for (std::size_t i = 0; i < count; ++i)
    is_right &= numbers.data<int>()[i] == 2 * static_cast<int>(i);
  std::cout << (is_right ? "The consumer doubled every number.\n" : "The numbers are wrong.\n");
  return is_right ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "producer: " << error.what() << '\n';
  return 1;
}

// Handing 1 GiB to another process, against copying it there through shared, pinned host memory.

#include <benchmark/benchmark.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <iostream>
#include <memory>
#include <string>
#include <vector>

#include <weir/weir.hpp>

#include "measure.hpp"
#include "table.hpp"

namespace weir::bench {
namespace {

constexpr std::size_t handed_bytes = 1_GiB;
constexpr int handovers = 7;
constexpr const char* receiver_mark = "WEIR_BENCH_RECEIVER";

void require(bool holds, const char* failure) {
  if (!holds) throw std::runtime_error{failure};
}

/// What both processes have. The host memory is pinned before the clock starts.
struct Side {
  Side(int line, int file) : socket{line} {
    void* start =
        mmap(nullptr, handed_bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, file, 0);
    require(start != MAP_FAILED, "cannot map 1 GiB of shared host memory");
    host = {start, [](void* mapped) {
              cudaHostUnregister(mapped);
              munmap(mapped, handed_bytes);
            }};
    check(cudaHostRegister(start, handed_bytes, cudaHostRegisterDefault));
  }

  void say(std::span<const std::byte> bytes = std::as_bytes(std::span{"!"})) const {
    require(send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL) > 0, "the other process ended");
  }
  std::vector<std::byte> hear() const {
    std::vector<std::byte> bytes(1024);
    const ssize_t size = recv(socket, bytes.data(), bytes.size(), 0);
    require(size > 0, "the other process ended");
    bytes.resize(static_cast<std::size_t>(size));
    return bytes;
  }

  int socket;
  Stream stream{Device{0}};
  Buffer own{DeviceResource{Device{0}}, handed_bytes, stream};
  std::shared_ptr<void> host;
};

void receive_buffers(const Side& side) {
  const auto acknowledge = [&](const Buffer& buffer, int expected) {
    char last = 0;
    check(cudaMemcpyAsync(&last, buffer.data<char>() + handed_bytes - 1, 1, cudaMemcpyDefault,
                          side.stream));
    side.stream.synchronize();
    require(last == expected, "the wrong bytes arrived");
    side.say();
  };
  side.say();
  for (int round = 1; round <= handovers; ++round) {
    for (int kind = 0; kind < 2; ++kind) {
      acknowledge(import_buffer(side.hear(), side.stream), round);
      side.say();
    }
    side.hear();
    check(cudaMemcpyAsync(side.own.data(), side.host.get(), handed_bytes, cudaMemcpyDefault,
                          side.stream));
    acknowledge(side.own, round);
  }
}

/// Each time ends when the receiver has read the last byte from its GPU memory.
std::string send_buffers(Side& side) {
  Table table{"Handing 1 GiB to another process, in ms (times faster than the copy)", 2, true};
  const auto timed = [&](const Row& row, const auto& action) {
    table.add(row, "GPU to GPU", time_of(action).count() * 1e3);
  };
  Buffer stable{StableResource{Device{0}}, handed_bytes, side.stream};
  const auto hand_over = [&](const char* name, Buffer& buffer, int round) {
    check(cudaMemsetAsync(buffer.data(), round, handed_bytes, side.stream));
    side.stream.synchronize();
    timed({Role::weir, name}, [&] {
      const Export shared{buffer};
      side.say(shared.descriptor());
      side.hear();
    });
    side.hear();  // It has unmapped the buffer.
  };
  side.hear();
  for (int round = 1; round <= handovers; ++round) {
    hand_over("weir, from the heap", side.own, round);
    hand_over("weir, from a StableResource", stable, round);
    timed({Role::peer, "copy through pinned host memory"}, [&] {
      check(cudaMemcpyAsync(side.host.get(), side.own.data(), handed_bytes, cudaMemcpyDefault,
                            side.stream));
      side.stream.synchronize();
      side.say();
      side.hear();
    });
  }
  return table.text();
}

/// This program again, with the socket as its standard input.
class Receiver {
 public:
  Receiver() {
    std::array<int, 2> ends{};
    require(file >= 0 && ftruncate(file, handed_bytes) == 0, "cannot make shared host memory");
    require(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) == 0,
            "socketpair failed");
    socket = ends[0];
    std::array<std::string, 4> words{"env", std::string{receiver_mark} + "=" + std::to_string(file),
                                     "/proc/" + std::to_string(getpid()) + "/exe",
                                     "--benchmark_filter=^sharing"};
    std::array<char*, 5> arguments{words[0].data(), words[1].data(), words[2].data(),
                                   words[3].data()};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    const int result = posix_spawnp(&id_, "env", &actions, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    require(result == 0, "cannot start the receiver");
  }
  Receiver(const Receiver&) = delete;
  Receiver& operator=(const Receiver&) = delete;
  ~Receiver() {
    close(socket);
    close(file);
    waitpid(id_, nullptr, 0);
  }

  int file = memfd_create("staging", 0);
  int socket = -1;

 private:
  pid_t id_ = 0;
};

void print_sharing_table(benchmark::State& state) {
  while (state.KeepRunning()) {
    try {
      if (const char* file = std::getenv(receiver_mark)) {
        receive_buffers(Side{STDIN_FILENO, std::stoi(file)});
        std::_Exit(0);
      }
      const Receiver receiver;
      Side side{receiver.socket, receiver.file};
      std::cout << send_buffers(side) << std::flush;
    } catch (const std::exception& error) {
      state.SkipWithError(error.what());
    }
  }
}

BENCHMARK(print_sharing_table)->Name("sharing")->Iterations(1);

}  // namespace
}  // namespace weir::bench

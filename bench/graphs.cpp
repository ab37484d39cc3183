// A graph with temporaries from the heap, against the same graph with the driver's memory nodes.

#include <benchmark/benchmark.h>

#include <algorithm>
#include <array>
#include <exception>
#include <functional>
#include <iostream>
#include <string>

#include <weir/weir.hpp>

#include "measure.hpp"
#include "table.hpp"

namespace weir::bench {
namespace {

constexpr int temporaries = 100;
constexpr int repetitions = 150;
constexpr int launches = 20;

template <class Action>
double microseconds(const Action& action) {
  return time_of(action).count() * 1e6;
}

/// Each temporary is written, and freed once the next one exists.
template <class Allocate, class Free>
void measure_graph(Table& table, const Row& row, const Stream& stream, const Allocate& allocate,
                   const Free& free) {
  cudaGraph_t graph = nullptr;
  table.add(row, "capture", microseconds([&] {
              check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
              void* previous = nullptr;
              for (int i = 0; i < temporaries; ++i) {
                const std::size_t size = 64_KiB << i % 7;
                void* block = allocate(size);
                check(cudaMemsetAsync(block, i, size, stream));
                if (previous != nullptr) free(previous);
                previous = block;
              }
              free(previous);
              check(cudaStreamEndCapture(stream, &graph));
            }));
  cudaGraphExec_t executable = nullptr;
  table.add(row, "instantiate",
            microseconds([&] { check(cudaGraphInstantiate(&executable, graph)); }));
  const auto run = [&](int count) {
    for (int i = 0; i < count; ++i) check(cudaGraphLaunch(executable, stream));
    check(cudaStreamSynchronize(stream));
  };
  table.add(row, "first launch", microseconds([&] { run(1); }));
  table.add(row, "later launch", microseconds([&] { run(launches); }) / launches);
  check(cudaGraphExecDestroy(executable));
  check(cudaGraphDestroy(graph));
}

std::string graphs() {
  Table table{"A graph with 100 temporaries, in us (times faster than the driver)", 0, true};
  const Stream stream{Device{0}};
  const DeviceResource memory{Device{0}};
  const Buffer fixed{PlainDeviceResource{Device{0}}, 8_MiB, no_stream};
  const std::array<std::function<void()>, 3> rows{
      [&] {
        measure_graph(
            table, {Role::weir, "weir"}, stream,
            [&](std::size_t size) { return memory.allocate(size, stream); },
            [&](void* block) { memory.deallocate(block, stream); });
      },
      [&] {
        measure_graph(
            table, {Role::peer, "cudaMallocAsync"}, stream,
            [&](std::size_t size) {
              void* block = nullptr;
              check(cudaMallocAsync(&block, size, stream));
              return block;
            },
            [&](void* block) { check(cudaFreeAsync(block, stream)); });
      },
      [&] {
        measure_graph(
            table, {Role::floor, "no allocator"}, stream,
            [&](std::size_t /*size*/) { return fixed.data(); }, [](void* /*block*/) {});
      }};
  // The driver tidies up after a graph while the next one runs, so each row follows each other one.
  std::array<std::size_t, 3> order{0, 1, 2};
  for (int count = 0; count < repetitions; ++count) {
    for (const std::size_t row : order) rows.at(row)();
    std::next_permutation(order.begin(), order.end());
  }
  return table.text();
}

void print_graph_table(benchmark::State& state) {
  while (state.KeepRunning()) {
    try {
      std::cout << graphs() << std::flush;
    } catch (const std::exception& error) {
      state.SkipWithError(error.what());
    }
  }
}

BENCHMARK(print_graph_table)->Name("graph")->Iterations(1);

}  // namespace
}  // namespace weir::bench

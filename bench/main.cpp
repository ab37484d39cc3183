#include <benchmark/benchmark.h>

#include <exception>
#include <functional>
#include <iostream>
#include <string>
#include <thread>

#include <weir/runtime/device.hpp>

#include "entry.hpp"

namespace weir::bench {
namespace {

struct Results {
  Table latency{
      "One free and one allocation, in ns for each thread (times faster than the fastest peer)", 0,
      true};
  Table job_time{"One warm pass of each log, in ms (times faster than the fastest peer)", 2, true};
  Table job_memory{"Peak held over peak live bytes, in a first pass", 3, false};
  bool weir_failed = false;
};

// A measurement warms up and times itself, so Google Benchmark runs it once for each repetition.
void add(Results& results, const Row& row, const std::string& column, Table& table,
         benchmark::TimeUnit unit, const std::function<Measurement()>& measure) {
  const auto body = [=, &results, &table](benchmark::State& state) {
    while (state.KeepRunning()) {
      try {
        const Measurement result = measure();
        state.SetIterationTime(result.time.count());
        table.add(row, column, result.time.count() * benchmark::GetTimeUnitMultiplier(unit));
        if (result.held_over_live) {
          state.counters["held/live"] = *result.held_over_live;
          results.job_memory.add(row, column, result.held_over_live);
        }
      } catch (const std::exception& error) {
        state.SkipWithError(error.what());
        table.add(row, column, std::nullopt);
        results.weir_failed |= row.role == Role::weir;
      }
    }
  };
  benchmark::RegisterBenchmark((column + "/" + row.name).c_str(), body)
      ->Iterations(1)
      ->UseManualTime()
      ->Unit(unit);
}

int run() {
  if (Device::count() == 0) {
    std::cerr << "weir-bench: no GPU was found, and the benchmarks need one. "
                 "`weir replay` runs without.\n";
    return 1;
  }
  check(cudaSetDevice(0));
  Results results;
  for (const Churn& churn : churns()) {
    for (const Entry& entry : entries()) {
      add(results, entry.row, churn.name, results.latency, benchmark::kNanosecond,
          [=] { return entry.churn(churn); });
    }
  }
  for (const std::string& name : job_names()) {
    for (const Entry& entry : entries()) {
      if (entry.job == nullptr) continue;
      add(results, entry.row, name, results.job_time, benchmark::kMillisecond,
          [=] { return entry.job(job_of(name)); });
    }
  }

  // Single results are progress. Standard output has the tables alone.
  benchmark::ConsoleReporter progress{benchmark::ConsoleReporter::OO_None};
  progress.SetOutputStream(&std::cerr);
  if (benchmark::RunSpecifiedBenchmarks(&progress) == 0) return 1;
  const int driver = Device::driver_version();
  std::cout << '\n'
            << Device{0}.name() << ", driver for CUDA " << driver / 1000 << '.'
            << driver % 1000 / 10 << ", " << std::thread::hardware_concurrency() << " CPU threads\n"
            << results.latency.text() << results.job_time.text() << results.job_memory.text();
  return results.weir_failed ? 1 : 0;
}

}  // namespace
}  // namespace weir::bench

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  try {
    return weir::bench::run();
  } catch (const std::exception& error) {
    std::cerr << "weir-bench: " << error.what() << '\n';
    return 1;
  }
}

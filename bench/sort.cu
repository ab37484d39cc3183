// Repeated Thrust sorts, end to end, with the temporary memory from each allocator in turn.

#include <thrust/sort.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <functional>
#include <random>
#include <rmm/exec_policy.hpp>
#include <rmm/mr/device/cuda_memory_resource.hpp>
#include <rmm/mr/device/pool_memory_resource.hpp>
#include <vector>

#include <weir/plugins/thrust.hpp>
#include <weir/weir.hpp>

namespace {

constexpr std::size_t count = 100'000;
constexpr std::size_t bytes = count * sizeof(unsigned);
constexpr int sorts = 200;
constexpr int rounds = 7;

struct Contender {
  const char* name;
  std::function<void()> sort;
  /// Microseconds for each sort, by round: with all of them queued, and with a wait after each.
  std::vector<double> times[2];
};

double median(std::vector<double> times) {
  std::sort(times.begin(), times.end());
  return times[times.size() / 2];
}

int run() {
  const weir::Device gpu{0};
  const weir::Stream stream{gpu};
  const weir::DeviceResource memory{gpu};
  rmm::mr::cuda_memory_resource upstream;
  rmm::mr::pool_memory_resource<rmm::mr::cuda_memory_resource> pool{&upstream,
                                                                    std::size_t{1} << 28};

  std::vector<unsigned> expected(count);
  std::generate(expected.begin(), expected.end(), std::mt19937{1});
  const weir::Buffer unsorted{memory, bytes, stream};
  const weir::Buffer work{memory, bytes, stream};
  unsigned* const keys = work.data<unsigned>();
  cudaMemcpyAsync(unsorted.data(), expected.data(), bytes, cudaMemcpyDefault, stream);
  stream.synchronize();
  std::sort(expected.begin(), expected.end());

  const auto sort = [&](const auto& policy) { thrust::sort(policy, keys, keys + count); };
  std::vector<Contender> contenders{
      {"weir", [&] { sort(weir::thrust_policy(memory, stream)); }},
      {"RMM pool",
       [&] {
         sort(rmm::exec_policy_nosync{rmm::cuda_stream_view{stream.handle()}, &pool});
       }},
      {"Thrust's par_nosync", [&] { sort(thrust::cuda::par_nosync.on(stream.handle())); }},
      {"Thrust's par", [&] { sort(thrust::cuda::par.on(stream.handle())); }}};

  // They take turns, and at going first too, so that drift favours none. Round 0 only warms up.
  for (int round = 0; round <= rounds; ++round) {
    for (std::size_t turn = 0; turn < contenders.size(); ++turn) {
      Contender& contender = contenders[(turn + round) % contenders.size()];
      for (const bool waits : {false, true}) {
        const auto start = std::chrono::steady_clock::now();
        for (int i = 0; i < sorts; ++i) {
          cudaMemcpyAsync(keys, unsorted.data(), bytes, cudaMemcpyDefault, stream);
          contender.sort();
          if (waits) cudaStreamSynchronize(stream);
        }
        stream.synchronize();
        const std::chrono::duration<double, std::micro> took =
            std::chrono::steady_clock::now() - start;
        if (round != 0) contender.times[waits].push_back(took.count() / sorts);

        std::vector<unsigned> sorted(count);
        cudaMemcpy(sorted.data(), keys, bytes, cudaMemcpyDefault);
        if (sorted != expected)
          throw std::runtime_error{std::string{contender.name} + " sorted wrongly"};
      }
    }
  }

  std::printf(
      "One copy and thrust::sort of %zu keys on %s; the median of %d rounds of %d.\n\n"
      "| allocator | queued | with a wait after each |\n| --- | --- | --- |\n",
      count, gpu.name().c_str(), rounds, sorts);
  for (const Contender& contender : contenders) {
    std::printf("| %s |", contender.name);
    for (const bool waits : {false, true}) {
      const double time = median(contender.times[waits]);
      std::printf(" %.1f µs (%.2f×) |", time, time / median(contenders.front().times[waits]));
    }
    std::puts("");
  }
  return 0;
}

}  // namespace

int main() try {
  if (weir::Device::count() != 0) return run();
  std::puts("This benchmark needs a GPU.");
  return 77;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

// Sorts with Thrust and sums with CUB. All their memory, the temporary too, comes from one heap.

#include <thrust/device_vector.h>
#include <thrust/sort.h>

#include <algorithm>
#include <cstdio>
#include <cub/device/device_reduce.cuh>
#include <numeric>
#include <random>
#include <vector>

#include <weir/plugins/thrust.hpp>
#include <weir/weir.hpp>

namespace {

constexpr int count = 1'000'000;

unsigned sum_of(const unsigned* keys, const weir::Resource& memory, const weir::Stream& stream) {
  const weir::Buffer sum{memory, sizeof(unsigned), stream};
  std::size_t bytes = 0;
  cub::DeviceReduce::Sum(nullptr, bytes, keys, sum.data<unsigned>(), count, stream);
  {
    const weir::Buffer scratch{memory, bytes, stream};
    cub::DeviceReduce::Sum(scratch.data(), bytes, keys, sum.data<unsigned>(), count, stream);
  }  // The kernels keep it until they are done.
  unsigned result = 0;
  cudaMemcpyAsync(&result, sum.data(), sizeof result, cudaMemcpyDefault, stream);
  stream.synchronize();
  return result;
}

int run() {
  const weir::Device gpu{0};
  const weir::DeviceResource memory{gpu};
  // Thrust's containers copy on the default stream, which a blocking stream is ordered with.
  const weir::Stream stream{gpu, {.blocking = true}};
  std::vector<unsigned> expected(count);
  std::generate(expected.begin(), expected.end(), std::mt19937{1});

  using Allocator = weir::ThrustAllocator<unsigned>;
  thrust::device_vector<unsigned, Allocator> keys(expected.begin(), expected.end(),
                                                  Allocator{memory, stream});
  thrust::sort(weir::thrust_policy(memory, stream), keys.begin(), keys.end());
  const unsigned sum = sum_of(keys.data().get(), memory, stream);

  std::vector<unsigned> sorted(count);
  thrust::copy(keys.begin(), keys.end(), sorted.begin());
  std::sort(expected.begin(), expected.end());
  const weir::Statistics used = memory.statistics();
  std::printf("the sum is %u; the keys take %zu bytes, and the peak was %zu\n", sum,
              used.live_bytes, used.peak_live_bytes);
  const bool is_right =
      sorted == expected && sum == std::accumulate(expected.begin(), expected.end(), 0U);
  const bool used_weir =
      used.live_bytes == count * sizeof(unsigned) && used.peak_live_bytes > used.live_bytes * 3 / 2;
  return is_right && used_weir ? 0 : 1;
}

}  // namespace

int main() try {
  if (weir::Device::count() != 0) return run();
  std::puts("This example needs a GPU.");
  return 77;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

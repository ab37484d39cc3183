// A Thrust program that knows nothing of weir: it makes its vectors and sorts them, in a loop. It
// prints the median microseconds of a round for the number of keys in its argument.

#include <thrust/device_vector.h>
#include <thrust/sequence.h>
#include <thrust/sort.h>
#include <thrust/transform.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <string>
#include <vector>

namespace {

/// Its factor is odd, so no two indices have the same key.
struct KeyOf {
  __host__ __device__ unsigned operator()(unsigned index) const { return index * 2654435761U; }
};

/// Returns whether the result is right, or true if it does not check.
bool sort_once(std::size_t count, bool checks) {
  thrust::device_vector<unsigned> indices(count);
  thrust::device_vector<unsigned> keys(count);
  thrust::sequence(indices.begin(), indices.end());
  thrust::transform(indices.begin(), indices.end(), keys.begin(), KeyOf{});
  thrust::sort_by_key(keys.begin(), keys.end(), indices.begin());
  if (!checks) return true;
  std::vector<unsigned> sorted(count);
  std::vector<unsigned> order(count);
  thrust::copy(keys.begin(), keys.end(), sorted.begin());
  thrust::copy(indices.begin(), indices.end(), order.begin());
  for (std::size_t i = 0; i < count; ++i) {
    if (order[i] >= count || sorted[i] != KeyOf{}(order[i])) return false;
    if (i > 0 && sorted[i - 1] >= sorted[i]) return false;
  }
  return true;
}

}  // namespace

int main(int argc, char** argv) {
  using Clock = std::chrono::steady_clock;
  const std::size_t count = argc > 1 ? std::stoul(argv[1]) : 1'000'000;
  sort_once(count, false);
  std::vector<double> times;
  for (const auto end = Clock::now() + std::chrono::milliseconds{300}; Clock::now() < end;) {
    const auto start = Clock::now();
    sort_once(count, false);
    times.push_back(std::chrono::duration<double, std::micro>{Clock::now() - start}.count());
  }
  if (!sort_once(count, true)) {
    std::fputs("the keys are not sorted\n", stderr);
    return 1;
  }
  std::sort(times.begin(), times.end());
  std::printf("%.1f sorted\n", times[times.size() / 2]);
}

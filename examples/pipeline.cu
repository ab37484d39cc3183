// Sends chunks through a kernel on four streams, so that one's copies overlap another's kernel.
// Each chunk allocates its own memory, and the loop never synchronises.

#include <cuda_runtime.h>

#include <cstdio>
#include <exception>
#include <numeric>
#include <vector>

#include <weir/weir.hpp>

namespace {

constexpr unsigned chunks = 32;
constexpr unsigned count = 1 << 20;
constexpr unsigned threads = 256;
constexpr std::size_t bytes = count * sizeof(unsigned);

__global__ void triple(unsigned* values) { values[blockIdx.x * blockDim.x + threadIdx.x] *= 3; }

int run() {
  const weir::Device gpu{0};
  const weir::DeviceResource memory{gpu};
  const weir::PinnedResource pinned{gpu};
  std::vector<weir::Stream> streams;
  for (int i = 0; i < 4; ++i) streams.emplace_back(gpu);

  const weir::Buffer output{pinned, chunks * bytes, weir::no_stream};
  unsigned* const results = output.data<unsigned>();
  for (unsigned chunk = 0; chunk < chunks; ++chunk) {
    const weir::Stream& stream = streams[chunk % streams.size()];
    // The CPU can write at once: a pinned block is reused only when its last copy is over.
    const weir::Buffer input{pinned, bytes, stream};
    std::iota(input.data<unsigned>(), input.data<unsigned>() + count, chunk * count);

    const weir::Buffer work{memory, bytes, stream};
    cudaMemcpyAsync(work.data(), input.data(), bytes, cudaMemcpyDefault, stream);
    triple<<<count / threads, threads, 0, stream>>>(work.data<unsigned>());
    cudaMemcpyAsync(results + chunk * count, work.data(), bytes, cudaMemcpyDefault, stream);
  }
  for (const weir::Stream& stream : streams) stream.synchronize();

  unsigned wrong = 0;
  for (unsigned i = 0; i < chunks * count; ++i) wrong += results[i] != 3 * i;
  std::printf("%zu MiB went through %zu MiB of GPU memory, with %u wrong values\n",
              chunks * bytes >> 20, memory.statistics().peak_held_bytes >> 20, wrong);
  return wrong == 0 ? 0 : 1;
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

// Captures a computation that allocates a temporary, and replays it with new inputs.

#include <cuda_runtime.h>

#include <cstdio>
#include <exception>
#include <vector>

#include <weir/weir.hpp>

namespace {

constexpr int count = 1 << 20;
constexpr int threads = 256;

__global__ void set(float* to, float value) { to[blockIdx.x * blockDim.x + threadIdx.x] = value; }

__global__ void square(float* to, const float* from) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  to[i] = from[i] * from[i];
}

// Nothing here knows whether the stream is capturing.
weir::Buffer fourth_power(const weir::Buffer& input, const weir::Resource& memory,
                          const weir::Stream& stream) {
  const weir::Buffer squares{memory, input.size(), stream};
  weir::Buffer result{memory, input.size(), stream};
  square<<<count / threads, threads, 0, stream>>>(squares.data<float>(), input.data<float>());
  square<<<count / threads, threads, 0, stream>>>(result.data<float>(), squares.data<float>());
  return result;
}

int run() {
  const weir::Device gpu{0};
  const weir::Stream stream{gpu};
  const weir::DeviceResource memory{gpu};
  const weir::Buffer input{memory, count * sizeof(float), stream};

  weir::GraphBuilder builder{stream};
  builder.begin();
  const weir::Buffer output = fourth_power(input, memory, stream);
  builder.end();
  const weir::Graph graph = builder.complete();

  std::vector<float> result(count);
  for (const float x : {2.0F, 3.0F}) {
    set<<<count / threads, threads, 0, stream>>>(input.data<float>(), x);
    graph.launch(stream);
    cudaMemcpyAsync(result.data(), output.data(), output.size(), cudaMemcpyDefault, stream);
    stream.synchronize();
    std::printf("%g to the fourth is %g\n", x, result.back());
    if (result != std::vector<float>(count, x * x * x * x)) return 1;
  }
  return 0;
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

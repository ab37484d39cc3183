// Puts RMM's containers on weir's heap, and a weir Buffer on one of RMM's resources.

#include <cuda_runtime_api.h>

#include <cstdio>
#include <numeric>
#include <rmm/device_buffer.hpp>
#include <rmm/device_uvector.hpp>
#include <vector>

#include <weir/plugins/cuda_mr.hpp>

#if CCCL_VERSION >= 3002000
#include <cuda/buffer>
#endif

namespace {

constexpr std::size_t count = 102'400;
constexpr std::size_t bytes = count * sizeof(int);

bool holds_data(void* block, const weir::Stream& stream) {
  std::vector<int> sent(count);
  std::vector<int> received(count);
  std::iota(sent.begin(), sent.end(), 1);
  cudaMemcpyAsync(block, sent.data(), bytes, cudaMemcpyDefault, stream);
  cudaMemcpyAsync(received.data(), block, bytes, cudaMemcpyDefault, stream);
  stream.synchronize();
  return received == sent;
}

int run() {
  const weir::Device gpu{0};
  const weir::Stream stream{gpu};
  const cuda::stream_ref on{stream.handle()};
  weir::DeviceResource memory{gpu};
  int failures = 0;
  const auto check = [&](const char* what, void* block, std::size_t bytes_from_weir) {
    const bool works =
        holds_data(block, stream) && memory.statistics().live_bytes == bytes_from_weir;
    std::printf("%s: %s\n", what, works ? "works" : "FAILED");
    failures += works ? 0 : 1;
  };

  const weir::Resource from_rmm = weir::from_cuda_mr(rmm::mr::get_current_device_resource_ref());
  check("weir::Buffer on RMM", weir::Buffer{from_rmm, bytes, stream}.data(), 0);
  check("rmm::device_buffer", rmm::device_buffer{bytes, on, memory}.data(), bytes);

  // An adaptor's type does not say what its memory is.
  weir::DeviceAccessible limited{weir::LimitAdaptor{memory, 2 * bytes}};
  check("rmm::device_buffer on an adaptor", rmm::device_buffer{bytes, on, limited}.data(), bytes);

#if CCCL_VERSION >= 3002000
  rmm::mr::set_current_device_resource(memory);
  check("cuda::buffer",
        cuda::buffer<int, cuda::mr::device_accessible>{on, memory, count, cuda::no_init}.data(),
        bytes);
  check("cuda::make_buffer", cuda::make_buffer<int>(on, limited, count, cuda::no_init).data(),
        bytes);
#else
  // This RMM keeps only a reference, so the resource must outlive its use.
  rmm::mr::set_current_device_resource_ref(memory);
#endif
  check("rmm::device_uvector on the current resource", rmm::device_uvector<int>{count, on}.data(),
        bytes);
  return failures == 0 && memory.statistics().live_bytes == 0 ? 0 : 1;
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

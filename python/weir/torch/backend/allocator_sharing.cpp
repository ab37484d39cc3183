#include <c10/cuda/CUDAGuard.h>

#include "allocator.hpp"

namespace weir::pytorch {

void Allocator::copy_data(void* to, const void* from, std::size_t bytes) const {
  C10_CUDA_CHECK(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice,
                                 c10::cuda::getCurrentCUDAStream()));
}

void Allocator::enablePeerAccess(DeviceIndex device, DeviceIndex owner) {
  const c10::cuda::CUDAGuard guard{device};
  const cudaError_t result = cudaDeviceEnablePeerAccess(owner, 0);
  if (result == cudaErrorPeerAccessAlreadyEnabled) {
    static_cast<void>(cudaGetLastError());
  } else {
    C10_CUDA_CHECK(result);
  }
  // That does not cover virtual memory.
  detail::open_heap_to(gpu(owner).memory, Device{device});
  detail::open_imports_to(Device{owner}, Device{device});
}

cudaError_t Allocator::memcpyAsync(void* to, int to_device, const void* from, int from_device,
                                   std::size_t bytes, cudaStream_t stream, bool has_peer_access) {
  if (has_peer_access || to_device == from_device) {
    return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream);
  }
  return cudaMemcpyPeerAsync(to, to_device, from, from_device, bytes, stream);
}

caching::ShareableHandle Allocator::shareIpcHandle(void* pointer) {
  std::size_t size = 0;
  bool is_lasting = false;
  std::shared_ptr<const SentStorage> sent;
  with_block(pointer, [&](Block& block) {
    size = block.size;
    // The allocator of a MemPool may replace the pages under a live block.
    is_lasting = block.pool == nullptr;
    if (is_lasting) sent = block.add_details().sent;
  });
  if (!sent) {
    sent = std::make_shared<const SentStorage>(send_storage(pointer, size, is_lasting));
    with_block(pointer, [&](Block& block) { block.add_details().sent = sent; });
  }
  return sent->handle;
}

std::shared_ptr<void> Allocator::getIpcDevPtr(std::string handle) {
  return receive_storage(handle, finds_capture);
}

bool Allocator::finds_capture(Device device) {
  Gpu& user = instance().gpu(static_cast<DeviceIndex>(device.ordinal()));
  if (user.finds_capture()) return true;
  if (user.streams.is_in_foreign_context()) C10_CUDA_CHECK(cudaDeviceSynchronize());
  return false;
}

}  // namespace weir::pytorch

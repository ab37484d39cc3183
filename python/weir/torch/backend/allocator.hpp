#pragma once

#include <array>
#include <atomic>
#include <string>
#include <vector>

#include "gpu.hpp"

namespace weir::pytorch {

/// PyTorch's interface to its allocator. There is one, and it is never destroyed.
class Allocator final : public caching::CUDAAllocator {
 public:
  static Allocator& instance();

  // allocator.cpp: blocks, streams and limits.
  c10::DataPtr allocate(std::size_t bytes) override;
  [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override;
  void* raw_alloc(std::size_t bytes) override;
  void* raw_alloc_with_stream(std::size_t bytes, cudaStream_t stream) override;
  void raw_delete(void* pointer) override;
  using CUDAAllocator::recordStream;
  void recordStream(const c10::DataPtr& data, c10::cuda::CUDAStream stream) override;
  void* getBaseAllocation(void* pointer, std::size_t* size) override;
  void emptyCache(MempoolId_t pool) override;
  void cacheInfo(DeviceIndex device, std::size_t* largest) override;
  double getMemoryFraction(DeviceIndex device) override;
  void setMemoryFraction(double fraction, DeviceIndex device) override;
  void enable(bool value) override;
  [[nodiscard]] bool isEnabled() const override { return true; }
  void init(int /*device_count*/) override { initialized_ = true; }
  bool initialized() override { return initialized_; }
  std::string name() override { return "weir"; }
  std::vector<caching::StreamSegmentSize> getExpandableSegmentSizes(
      DeviceIndex /*device*/) override {
    return {};
  }

  // allocator_pools.cpp
  void createOrIncrefPool(DeviceIndex device, MempoolId_t id,
                          std::shared_ptr<CUDAAllocator> source) override;
  void beginAllocateToPool(DeviceIndex device, MempoolId_t id,
                           std::function<bool(cudaStream_t)> filter) override;
  void endAllocateToPool(DeviceIndex device, MempoolId_t id) override;
  void releasePool(DeviceIndex device, MempoolId_t id) override;
  int getPoolUseCount(DeviceIndex device, MempoolId_t id) override;
  void setUseOnOOM(DeviceIndex device, MempoolId_t id, bool value) override;
  void setNoSplit(DeviceIndex device, MempoolId_t id) override;
  bool checkPoolLiveAllocations(DeviceIndex device, MempoolId_t id,
                                const std::unordered_set<void*>& expected) override;
  std::shared_ptr<caching::AllocatorState> getCheckpointState(DeviceIndex device,
                                                              MempoolId_t id) override;
  caching::CheckpointDelta setCheckpointPoolState(
      DeviceIndex device, std::shared_ptr<caching::AllocatorState> state) override;

  // allocator_reports.cpp
  caching::DeviceStats getDeviceStats(DeviceIndex device) override;
  void resetAccumulatedStats(DeviceIndex device) override;
  void resetPeakStats(DeviceIndex device) override;
  caching::SnapshotInfo snapshot(MempoolId_t pool, bool include_traces) override;
  void recordHistory(bool enabled, caching::CreateContextFn gather, std::size_t most_entries,
                     caching::RecordContext when, bool clear,
                     const std::vector<std::string>& skipped) override;
  bool isHistoryEnabled() override;
  void recordAnnotation(const std::vector<std::pair<std::string, std::string>>& pairs) override;
  void pushCompileContext(std::string& context) override;
  void popCompileContext() override;
  void setUserMetadata(const std::string& text) override { History::labels().user = text; }
  std::string getUserMetadata() override { return History::labels().user; }
  void attachAllocatorTraceTracker(caching::AllocatorTraceTracker tracker) override;
  void attachOutOfMemoryObserver(caching::OutOfMemoryObserver observer) override;
#if WEIR_TORCH_SINCE(12)
  Context getContextForPointer(const void* pointer) override;
  /// It is for a setting of PyTorch's own allocator, so there is nothing to observe.
  void attachOomRejectionObserver(caching::OomRejectionObserver /*observer*/) override {}
#endif
#if WEIR_TORCH_SINCE(14)
  bool supportsUserMetadata() override { return true; }
#endif

  // allocator_sharing.cpp: other GPUs and other processes.
  void copy_data(void* to, const void* from, std::size_t bytes) const override;
  void enablePeerAccess(DeviceIndex device, DeviceIndex owner) override;
  cudaError_t memcpyAsync(void* to, int to_device, const void* from, int from_device,
                          std::size_t bytes, cudaStream_t stream, bool has_peer_access) override;
  caching::ShareableHandle shareIpcHandle(void* pointer) override;
  std::shared_ptr<void> getIpcDevPtr(std::string handle) override;

 private:
  using Lock = std::lock_guard<std::recursive_mutex>;

  Allocator() = default;
  /// Made on first use, so that an unused GPU gets no context.
  Gpu& gpu(DeviceIndex device);
  /// Null before that.
  [[nodiscard]] Gpu* used_gpu(DeviceIndex device) const;
  void* allocate_on(std::size_t bytes, const c10::cuda::CUDAStream& stream);
  [[noreturn]] void fail(Gpu& gpu, std::size_t bytes, cudaStream_t stream, const Context& context,
                         const char* cause);
  c10::DataPtr own(void* pointer, DeviceIndex device) const;
  /// Hold the lock for these two.
  Block& block_at(const void* pointer);
  std::vector<Block> blocks_in(DeviceIndex device, MempoolId_t id);

  Books books_;
  std::array<std::atomic<Gpu*>, C10_COMPILE_TIME_MAX_GPUS> gpus_{};
  std::vector<caching::OutOfMemoryObserver> observers_;
  std::atomic<bool> initialized_{false};
};

}  // namespace weir::pytorch

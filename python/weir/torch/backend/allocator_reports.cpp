#include <c10/cuda/CUDAGuard.h>

#include <algorithm>

#include "allocator.hpp"
#include "snapshot.hpp"

namespace weir::pytorch {

caching::DeviceStats Allocator::getDeviceStats(DeviceIndex device) {
  Gpu* used = used_gpu(device);
  if (used == nullptr) return Counters{}.read({});
  const Lock lock{books_.lock};
  return used->counters.read(used->memory.statistics());
}

void Allocator::resetAccumulatedStats(DeviceIndex device) {
  const Lock lock{books_.lock};
  if (Gpu* used = used_gpu(device)) used->counters.reset_totals(used->memory.statistics());
}

void Allocator::resetPeakStats(DeviceIndex device) {
  Gpu* used = used_gpu(device);
  if (used == nullptr) return;
  const Lock lock{books_.lock};
  used->counters.reset_peaks();
  used->memory.reset_peaks();
}

caching::SnapshotInfo Allocator::snapshot(MempoolId_t pool, bool include_traces) {
  caching::SnapshotInfo snapshot{};
  snapshot.device_traces.resize(static_cast<std::size_t>(c10::cuda::device_count()));
  // PyTorch reads one entry for each power of two, whichever allocator it asks.
  snapshot.config_metadata.roundup_power2_divisions =
      c10::CachingAllocator::AcceleratorAllocatorConfig::roundup_power2_divisions();
  snapshot.config_metadata.max_split_size = unlimited;
  const Lock lock{books_.lock};
  for (Gpu* used : gpus_) {
    if (used == nullptr) continue;
    const auto reserved = getDeviceStats(used->index).reserved_bytes.front().current;
    add_segments(snapshot.segments, *used, books_, pool, static_cast<std::size_t>(reserved));
    books_.history.record(TraceEntry::SNAPSHOT, {used->index, nullptr, used->counters.allocated()},
                          nullptr);
  }
  std::sort(snapshot.segments.begin(), snapshot.segments.end(),
            [](const auto& a, const auto& b) { return a.address < b.address; });
  if (include_traces) books_.history.copy_to(snapshot);
  return snapshot;
}

void Allocator::recordHistory(bool enabled, caching::CreateContextFn gather,
                              std::size_t most_entries, caching::RecordContext when, bool clear,
                              const std::vector<std::string>& skipped) {
  const Lock lock{books_.lock};
  books_.history.configure(enabled, gather, most_entries, when, clear, skipped);
}

bool Allocator::isHistoryEnabled() {
  const Lock lock{books_.lock};
  return books_.history.is_enabled();
}

void Allocator::recordAnnotation(const std::vector<std::pair<std::string, std::string>>& pairs) {
  const Lock lock{books_.lock};
  if (books_.history.is_enabled()) books_.history.annotate(c10::cuda::current_device(), pairs);
}

void Allocator::pushCompileContext(std::string& context) {
  History::labels().compile_contexts.push_back(context);
}

void Allocator::popCompileContext() {
  std::vector<std::string>& contexts = History::labels().compile_contexts;
  if (!contexts.empty()) contexts.pop_back();
}

void Allocator::attachAllocatorTraceTracker(caching::AllocatorTraceTracker tracker) {
  const Lock lock{books_.lock};
  books_.history.attach(std::move(tracker));
}

void Allocator::attachOutOfMemoryObserver(caching::OutOfMemoryObserver observer) {
  const Lock lock{books_.lock};
  observers_.push_back(std::move(observer));
}

#if WEIR_TORCH_SINCE(12)
Context Allocator::getContextForPointer(const void* pointer) {
  const Lock lock{books_.lock};
  const auto found = books_.blocks.find(pointer);
  return found != books_.blocks.end() ? found->second.context : nullptr;
}
#endif

void Allocator::fail(Gpu& gpu, std::size_t bytes, cudaStream_t stream, const Context& context,
                     const char* cause) {
  const auto [free, total] = getMemoryInfo(gpu.index);
  const Statistics heap = gpu.memory.statistics();
  std::vector<caching::OutOfMemoryObserver> observers;
  std::size_t allocated = 0;
  {
    const Lock lock{books_.lock};
    gpu.counters.count_failure();
    // For this kind of entry, PyTorch puts the free bytes where the address would be.
    books_.history.record(TraceEntry::OOM,
                          {gpu.index, reinterpret_cast<const void*>(free), bytes, stream}, context);
    allocated = gpu.counters.allocated();
    observers = observers_;
  }
  c10::reportOutOfMemoryToProfiler(static_cast<std::int64_t>(bytes), allocated, heap.held_bytes,
                                   {c10::kCUDA, gpu.index});
  for (const auto& observer : observers)
    observer(gpu.index, bytes, std::min(total, heap.limit), free);
  // Libraries that lower their batch size look for the first words.
  using c10::CachingAllocator::format_size;
  TORCH_CHECK_WITH(OutOfMemoryError, false, "CUDA out of memory. Tried to allocate ",
                   format_size(bytes), " on GPU ", int{gpu.index}, ", where tensors take ",
                   format_size(allocated), ". weir: ", cause);
}

}  // namespace weir::pytorch

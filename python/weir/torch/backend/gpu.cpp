#include <c10/cuda/CUDAAllocatorConfig.h>
#include <c10/cuda/CUDAGuard.h>

#include <algorithm>

#include <weir/resources/default_resource.hpp>
#include <weir/runtime/error.hpp>

#include "gpu.hpp"

namespace weir::pytorch {

using caching::CUDAAllocatorConfig;
using Sign = Counters::Sign;

void run_free_callbacks() {
  auto* registry = c10::FreeCudaMemoryCallbacksRegistry();
  for (const std::string& name : registry->Keys()) registry->Create(name)->Execute();
}

Gpu::Gpu(DeviceIndex ordinal) : index{ordinal}, reserved{default_resource(Device{ordinal})} {}

// Settings can be changed at any time, from Python or C++, and PyTorch tells no allocator.
inline void Gpu::follow_settings() {
  const double setting = CUDAAllocatorConfig::per_process_memory_fraction();
  if (setting != fraction_setting_.load(std::memory_order_relaxed)) set_fraction(setting);
}

double Gpu::fraction() {
  follow_settings();
  const auto limit = static_cast<double>(reserved.limit());
  return std::min(1.0, limit / static_cast<double>(Device{index}.total_memory()));
}

void Gpu::set_fraction(double fraction) {
  const double setting = CUDAAllocatorConfig::per_process_memory_fraction();
  const double share = fraction * static_cast<double>(Device{index}.total_memory());
  const std::size_t limit =
      std::min(first_limit_, fraction < 1 ? static_cast<std::size_t>(share) : unlimited);
  // The caller may hold the GIL, so what needs a wait for the GPU stays until empty_cache().
  if (limit != reserved.limit()) reserved.set_limit(limit);
  fraction_setting_ = setting;
}

[[gnu::always_inline]] inline Block Gpu::describe(std::size_t bytes,
                                                  const c10::cuda::CUDAStream& stream,
                                                  const Context& context) {
  // A size too large to round is left for the heap to refuse.
  const std::size_t size = std::max(bytes, (bytes + block_step - 1) / block_step * block_step);
  const TorchStream own = streams.name(stream);
  Block block{.size = size, .requested = bytes, .stream = own, .stream_key = visit(own)};
  if (context) block.add_details().context = context;
  return block;
}

void* Gpu::allocate(std::size_t bytes, const c10::cuda::CUDAStream& stream,
                    const Context& context) {
  follow_settings();
  Block block = describe(bytes, stream, context);
  if (has_routes_.load(std::memory_order_relaxed)) {
    const Lock lock{lock_};
    retract_failed_captures();
    if (const Route* route = route_of(block.stream.handle)) {
      // The route may end while the pool grows.
      const PoolPtr pool = route->pool;
      const auto piece = pool->memory.allocate(block.size, block.stream.ref());
      return enter(*pool, piece, std::move(block));
    }
  }
  if (block.size > headroom_.load(std::memory_order_relaxed)) run_free_callbacks();
  void* start =
      memory.allocate(block.size, block.stream.as_owner(), detail::framework_alignment(memory));
  const std::lock_guard lock{lock_};
  return enter(static_cast<std::byte*>(start), std::move(block));
}

void* Gpu::allocate_uncached(std::size_t bytes, bool is_counted) {
  if (is_counted) reserved.claim(bytes);
  void* start = nullptr;
  const cudaError_t result = cudaMalloc(&start, bytes);
  if (is_counted) result == cudaSuccess ? reserved.add_segment(bytes) : reserved.cancel(bytes);
  if (result == cudaErrorMemoryAllocation) {
    static_cast<void>(cudaGetLastError());
    throw OutOfMemory{"cudaMalloc has no more memory"};
  }
  C10_CUDA_CHECK(result);
  Block block{.size = bytes, .requested = bytes};
  block.add_details() = {.is_uncached = true, .is_uncounted = !is_counted};
  const Lock lock{lock_};
  if (is_counted) return enter(static_cast<std::byte*>(start), std::move(block));
  blocks_.emplace(start, std::move(block));
  return start;
}

void* Gpu::enter(Pool& pool, const detail::PrivatePool::Piece& piece, Block&& block) {
  block.pool = &pool;
  block.size = piece.size;
  return enter(piece.start, std::move(block));
}

[[gnu::always_inline]] inline void* Gpu::enter(std::byte* start, Block&& block) {
  count(Sign::add, start, block, nullptr);
  blocks_.emplace(start, std::move(block));
  return start;
}

[[gnu::always_inline]] inline void Gpu::count(Sign sign, std::byte* start, const Block& block,
                                              const Context& context) {
  counters_.count_block(sign, block.size, block.requested);
  const std::size_t headroom = headroom_.load(std::memory_order_relaxed);
  const std::size_t in_segments = block.pool == nullptr ? block.size : 0;
  if (sign == Sign::add) {
    headroom_.store(headroom - std::min(headroom, block.size), std::memory_order_relaxed);
    bytes_in_segments_ += in_segments;
  } else {
    headroom_.store(headroom + block.size, std::memory_order_relaxed);
    bytes_in_segments_ -= in_segments;
  }
  if (history_.is_active() || c10::memoryProfilingEnabled()) report(sign, start, block, context);
}

bool Gpu::deallocate(void* pointer, const Context& context) {
  auto* start = static_cast<std::byte*>(pointer);
  Block block;  // What it holds is destroyed after the lock.
  {
    const std::lock_guard lock{lock_};
    const auto found = blocks_.find(pointer);
    if (found == blocks_.end()) return false;
    block = std::move(found->second);
    blocks_.erase(found);
    if (block.is_counted()) count(Sign::remove, start, block, context);
  }
  if (!block.details && block.pool == nullptr && block.stream.lasting != nullptr) {
    memory.deallocate(start, block.size, block.stream.as_owner());
    return true;
  }
  try {
    free_with_details(start, block);
  } catch (const std::exception& error) {  // This runs in destructors, also after a GPU fault.
    TORCH_WARN("weir leaked a tensor's memory: ", error.what());
  }
  return true;
}

void Gpu::free_with_details(std::byte* start, const Block& block) {
  std::vector<StreamRef> others;
  if (block.details) {
    block.details->sent.reset();
    for (const TorchStream& other : block.details->others) others.push_back(other.ref());
  }
  if (block.is_uncached()) {
    const c10::cuda::CUDAGuard guard{index};
    if (block.is_counted()) reserved.remove_segment(block.size);
    C10_CUDA_CHECK(cudaFree(start));
  } else if (block.pool != nullptr) {
    using Reuse = detail::PrivatePool::Reuse;
    const bool follows_graph = CUDAAllocatorConfig::graph_capture_record_stream_reuse();
    const Lock lock{lock_};
    ++block.pool->uses;
    block.pool->memory.deallocate(start, block.size, others,
                                  follows_graph ? Reuse::after_join : Reuse::after_capture);
  } else if (block.stream.lasting == nullptr) {
    late_frees_.add(block.stream_key, start, others);
  } else if (others.empty()) {
    memory.deallocate(start, block.size, block.stream.as_owner());
  } else {
    memory.deallocate(start, block.size, block.stream.as_owner(), others);
  }
}

bool Gpu::with_block(const void* pointer, const std::function<void(Block&)>& action) {
  const Lock lock{lock_};
  const auto found = blocks_.find(pointer);
  if (found != blocks_.end()) action(found->second);
  return found != blocks_.end();
}

}  // namespace weir::pytorch

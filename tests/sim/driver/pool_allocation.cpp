// Allocating from a pool and freeing to it, in stream order.
#include <algorithm>

#include "sim/driver/capture.hpp"
#include "sim/driver/entry.hpp"
#include "sim/driver/graph_memory.hpp"
#include "sim/driver/pool.hpp"

namespace weir::sim {
namespace {

// Looking at only so many blocks keeps a long list of pending frees from making requests slow.
constexpr int search_depth = 64;

class Request {
 public:
  Request(const std::shared_ptr<Pool>& pool, Stream& stream, std::size_t bytes)
      : pool_(pool), stream_(stream), bytes_(bytes), predecessors_(predecessors(stream)) {}

  CUdeviceptr serve() {
    RegionPtr region = reuse();
    if (!region) region = create();
    region->allocated = true;
    region->pool = pool_;
    if (pool_->is_managed()) region->advice = Advice{.preferred = pool_->properties.location};
    pool_->used += bytes_;
    pool_->used_peak = std::max(pool_->used_peak, pool_->used);
    stream_.last_pool_op =
        append(stream_, {.prepare = [&](const OpPtr& op) { touch_whole(*op, *region); }}, waits_);
    return region->base;
  }

 private:
  [[nodiscard]] bool may_take(const Pool::FreedBlock& block) const {
    const OpPtr& free = block.free;
    if (!free || is_observed(free->stamp) || free->stream_id == stream_.id) return true;
    if (pool_->opportunistic != 0 && free->done) return true;
    return pool_->follows_events != 0 &&
           std::any_of(predecessors_.begin(), predecessors_.end(), [&](const OpPtr& op) {
             if (!op) return false;
             return op->stamp.timeline == free->stamp.timeline ? op->stamp.step >= free->stamp.step
                                                               : op->clock.covers(free->stamp);
           });
  }

  RegionPtr reuse() {
    auto block = pool_->freed.end();
    for (int looked = 0; looked < search_depth && block != pool_->freed.begin(); ++looked) {
      --block;
      if (block->region->size != bytes_ || !may_take(*block)) continue;
      RegionPtr region = block->region;
      waits_.push_back(block->free);
      pool_->freed_bytes -= bytes_;
      pool_->freed.erase(block);
      return region;
    }
    return nullptr;
  }

  [[nodiscard]] std::size_t needed() const {
    return round_up(pool_->used + pool_->freed_bytes + bytes_, pool_chunk);
  }

  [[nodiscard]] bool can_reserve(std::size_t bytes) const {
    const std::size_t most = pool_->properties.maxSize;
    return pool_->reserved.can_reach(bytes) && (most == 0 || bytes - pool_chunk < most);
  }

  void make_room() {
    auto block = pool_->freed.begin();
    for (int skipped = 0; skipped < search_depth && block != pool_->freed.end() &&
                          needed() > pool_->reserved.bytes();) {
      if (may_take(*block)) {
        block = pool_->discard(block);
      } else {
        ++block;
        ++skipped;
      }
    }
    // As a last resort the stream waits for frees on other streams.
    for (block = pool_->freed.begin(); block != pool_->freed.end() && !can_reserve(needed());) {
      if (may_take(*block)) {
        block = pool_->discard(block);
      } else if (pool_->adds_dependencies != 0) {
        waits_.push_back(block->free);
        block = pool_->discard(block);
      } else {
        ++block;
      }
    }
  }

  RegionPtr create() {
    require(bytes_ < SIZE_MAX / 2 && can_reserve(round_up(pool_->used + bytes_, pool_chunk)),
            CUDA_ERROR_OUT_OF_MEMORY);
    make_room();
    require(can_reserve(needed()), CUDA_ERROR_OUT_OF_MEMORY);
    pool_->reserved.resize(std::max(pool_->reserved.bytes(), needed()));
    pool_->reserved_peak = std::max(pool_->reserved_peak, pool_->reserved.bytes());
    RegionPtr region = describe_region(Origin::pool, pool_->properties.location, bytes_);
    if (!pool_->is_managed()) region->access = pool_->access;
    place_region(region, pool_->is_managed() || !is_device(region->location));
    return region;
  }

  const std::shared_ptr<Pool>& pool_;
  Stream& stream_;
  std::size_t bytes_;
  Ops predecessors_;
  Ops waits_;
};

void allocate(CUdeviceptr* address, std::size_t bytes, const std::shared_ptr<Pool>& pool,
              Stream& stream) {
  if (!stream.capture) check_unsafe_call();
  require(!pool->exporter);
  put(address, 0);
  if (bytes == 0) return;
  *address = stream.capture ? capture_allocation(stream, *pool, bytes)
                            : Request{pool, stream, bytes}.serve();
}

void allocate_from_pool(CUdeviceptr* address, std::size_t bytes, CUmemoryPool pool,
                        CUstream handle) {
  allocate(address, bytes, pool_of(pool), stream_for_work(handle));
}

void allocate_from_default(CUdeviceptr* address, std::size_t bytes, CUstream handle) {
  Stream& stream = stream_for_work(handle);
  allocate(address, bytes, default_pool(stream.context->device), stream);
}

void free_async(CUdeviceptr address, CUstream handle) {
  Stream& stream = stream_for_work(handle);
  if (!stream.capture) check_unsafe_call();
  if (address == 0) return;
  const auto found = regions().find(address);
  require(found != regions().end());
  const RegionPtr region = found->second;
  if (region->origin == Origin::graph) {
    require(stream.capture || region->allocated);
    enqueue(stream, graph_free_work(region));
    return;
  }
  require(!stream.capture && region->origin == Origin::pool && region->allocated);
  stream.last_pool_op =
      append(stream, {.prepare = [&](const OpPtr& op) { touch_whole(*op, *region); }});
  return_to_pool(region, stream.last_pool_op);
}

const Exports pool_allocation_exports{
    WEIR_SIM_CALL(cuMemAllocFromPoolAsync, 11020, allocate_from_pool, plain),
    WEIR_SIM_CALL(cuMemAllocAsync, 11020, allocate_from_default, plain),
    WEIR_SIM_CALL(cuMemFreeAsync, 11020, free_async, plain),
};

}  // namespace

void return_to_pool(const RegionPtr& region, const OpPtr& free) {
  const std::shared_ptr<Pool> pool = std::move(region->pool);
  region->allocated = false;
  if (pool->exporter) {
    std::erase_if(pool->imported, [&](const auto& entry) { return entry.second == region->base; });
    regions().erase(region->base);
    return;
  }
  pool->used -= region->size;
  if (pool->destroyed) {
    regions().erase(region->base);
  } else {
    pool->freed.push_back({region, free});
    pool->freed_bytes += region->size;
  }
}

}  // namespace weir::sim

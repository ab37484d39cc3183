#include <algorithm>

#include "allocator.hpp"

namespace weir::pytorch {
namespace {

struct Checkpoint final : caching::AllocatorState {
  MempoolId_t pool;
  std::vector<Block> blocks;
};

}  // namespace

void Allocator::createOrIncrefPool(DeviceIndex device, MempoolId_t id,
                                   std::shared_ptr<CUDAAllocator> source) {
  const Lock lock{books_.lock};
  gpu(device).open_pool(id, source);
}

void Allocator::beginAllocateToPool(DeviceIndex device, MempoolId_t id,
                                    std::function<bool(cudaStream_t)> filter) {
  const Lock lock{books_.lock};
  gpu(device).begin_route(id, std::move(filter));
}

void Allocator::endAllocateToPool(DeviceIndex device, MempoolId_t id) {
  const Lock lock{books_.lock};
  gpu(device).end_route(id);
}

void Allocator::releasePool(DeviceIndex device, MempoolId_t id) {
  const Lock lock{books_.lock};
  Pool& pool = gpu(device).pool(id);
  TORCH_CHECK(pool.users > 0, "a memory pool was released more often than it was used");
  --pool.users;
}

int Allocator::getPoolUseCount(DeviceIndex device, MempoolId_t id) {
  const Lock lock{books_.lock};
  return gpu(device).pool(id).users;
}

void Allocator::setUseOnOOM(DeviceIndex device, MempoolId_t id, bool value) {
  const Lock lock{books_.lock};
  gpu(device).pool(id).serves_when_full = value;
}

void Allocator::setNoSplit(DeviceIndex device, MempoolId_t id) {
  const Lock lock{books_.lock};
  gpu(device).pool(id).memory.keep_segments_whole();
}

std::vector<Block> Allocator::blocks_in(DeviceIndex device, MempoolId_t id) {
  const Pool* pool = &gpu(device).pool(id);
  std::vector<Block> blocks;
  for (const auto& [pointer, block] : books_.blocks) {
    if (block.pool != pool) continue;
    blocks.push_back(block);
    // These belong to this life of the block, and not to one that a checkpoint starts.
    blocks.back().others.clear();
    blocks.back().shared.reset();
  }
  std::sort(blocks.begin(), blocks.end(),
            [](const Block& a, const Block& b) { return a.start < b.start; });
  return blocks;
}

bool Allocator::checkPoolLiveAllocations(DeviceIndex device, MempoolId_t id,
                                         const std::unordered_set<void*>& expected) {
  const Lock lock{books_.lock};
  const std::vector<Block> live = blocks_in(device, id);
  return live.size() == expected.size() && std::ranges::all_of(live, [&](const Block& each) {
           return expected.contains(each.start);
         });
}

std::shared_ptr<caching::AllocatorState> Allocator::getCheckpointState(DeviceIndex device,
                                                                       MempoolId_t id) {
  const Lock lock{books_.lock};
  TORCH_CHECK(gpu(device).pool(id).users > 0, "Not expected to checkpoint freeable graph");
  auto checkpoint = std::make_shared<Checkpoint>();
  checkpoint->pool = id;
  checkpoint->blocks = blocks_in(device, id);
  return checkpoint;
}

caching::CheckpointDelta Allocator::setCheckpointPoolState(
    DeviceIndex device, std::shared_ptr<caching::AllocatorState> state) {
  const auto* checkpoint = dynamic_cast<const Checkpoint*>(state.get());
  TORCH_CHECK(checkpoint != nullptr, "this checkpoint was not made by weir");
  const Context context = books_.history.gather(caching::RecordContext::STATE);
  caching::CheckpointDelta delta;
  const Lock lock{books_.lock};
  Gpu& home = gpu(device);
  TORCH_CHECK(home.pool(checkpoint->pool).users > 0, "Not expected to checkpoint freeable graph");
  for (const Block& block : blocks_in(device, checkpoint->pool)) {
    Gpu::deallocate(books_, block.start, context);
    delta.ptrs_freed.push_back(block.start);
  }
  for (const Block& block : checkpoint->blocks) {
    home.restore(block, checkpoint->pool);
    delta.dataptrs_allocd.push_back(own(block.start, device));
  }
  return delta;
}

}  // namespace weir::pytorch

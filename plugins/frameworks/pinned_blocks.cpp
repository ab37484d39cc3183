#include "plugins/frameworks/pinned_blocks.hpp"

#include <algorithm>
#include <functional>
#include <map>
#include <utility>
#include <vector>

#include <weir/runtime/error.hpp>

#include "plugins/frameworks/framework.hpp"
#include "pools/pages/range.hpp"
#include "pools/release_queue.hpp"
#include "resources/config/default_pinned.hpp"
#include "runtime/ordering/stream_use.hpp"

namespace weir::detail {

struct PinnedBlocks::State {
  struct Block {
    std::size_t size = 0;
    std::vector<HeldStream> streams;
    Fences graphs;
  };

  Block* find(const void* pointer) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock) {
    const auto address = reinterpret_cast<Address>(pointer);
    auto found = blocks.upper_bound(address);
    if (found == blocks.begin()) return nullptr;
    --found;
    return address - found->first < found->second.size ? &found->second : nullptr;
  }

  void* take(std::size_t bytes) const {
    // Programs read files straight into pinned tensors.
    const std::size_t step = bytes >= host_page_alignment ? host_page_alignment : texture_alignment;
    // A size too large to round is left for the heap to refuse.
    return resource.allocate(std::max(bytes, round_up(bytes, step)), no_stream, step);
  }

  Resource resource;
  Device device;
  ForkGuard fork_guard;
  /// Freed blocks that a graph may still use, and graphs_gone() when they were last looked at.
  ReleaseQueue in_graphs;
  std::atomic<std::uint64_t> graphs_seen{0};
  SpinLock lock;
  std::map<Address, Block> blocks ABSL_GUARDED_BY(lock);
};

bool PinnedBlocks::is_enabled() { return has_default_pinned(); }

PinnedBlocks::PinnedBlocks(Device first_user)
    : state_{new State{default_pinned(first_user), first_user}} {}
PinnedBlocks::~PinnedBlocks() = default;

const Resource& PinnedBlocks::resource() const noexcept { return state_->resource; }
bool PinnedBlocks::is_this_process() const noexcept { return state_->fork_guard.is_this_process(); }

void* PinnedBlocks::allocate(std::size_t bytes) {
  State& state = *state_;
  if (const std::uint64_t gone = graphs_gone(); state.graphs_seen.exchange(gone) != gone)
    state.in_graphs.collect();
  if (state.in_graphs.bytes() != 0) state.in_graphs.step();
  void* pointer = nullptr;
  try {
    pointer = state.take(bytes);
  } catch (const OutOfMemory&) {
    release_idle();
    pointer = state.take(bytes);
  }
  const Locked locked{state.lock};
  state.blocks.emplace(reinterpret_cast<Address>(pointer), State::Block{bytes});
  return pointer;
}

std::size_t PinnedBlocks::deallocate(void* pointer) noexcept {
  State& state = *state_;
  if (!state.fork_guard.may_clean_up()) return 0;
  State::Block block;
  {
    const Locked locked{state.lock};
    if (auto entry = state.blocks.extract(reinterpret_cast<Address>(pointer)))
      block = std::move(entry.mapped());
  }
  reporting([&] {
    std::vector<StreamRef> streams;
    for (const HeldStream& stream : block.streams) streams.push_back(stream.for_free());
    if (poll_all(block.graphs)) {
      return streams.empty() ? state.resource.deallocate(pointer, no_stream)
                             : state.resource.deallocate(pointer, 0, no_stream, streams);
    }
    for (FencePtr& fence : fences_of(streams, -1)) block.graphs.push_back(std::move(fence));
    state.in_graphs.add(std::move(block.graphs), block.size, [resource = state.resource, pointer] {
      resource.deallocate(pointer, no_stream);
    });
  });
  return block.size;
}

bool PinnedBlocks::contains(const void* pointer) const {
  const Locked locked{state_->lock};
  return state_->find(pointer) != nullptr;
}

bool PinnedBlocks::note_use(const void* pointer, StreamRef stream) {
  const StreamUse use{stream, -1};
  // The caller is adding work to that capture, so nobody is about to end it.
  if (const auto timeline = use.timeline(); timeline && use.is_capturing())
    timeline->note_capture();
  const FencePtr graph = use.graph_fence();
  const HeldStream user{stream, -1};
  const Locked locked{state_->lock};
  State::Block* block = state_->find(pointer);
  if (block == nullptr) return false;
  if (!graph) {
    if (std::ranges::count(block->streams, user) == 0) block->streams.push_back(user);
  } else if (std::ranges::count(block->graphs, graph) == 0) {
    // A lasting buffer may see many graphs come and go. Their fences call no driver.
    Fences& graphs = block->graphs;
    graphs.erase(std::remove_if(graphs.begin(), graphs.end(), std::mem_fn(&Fence::poll)),
                 graphs.end());
    graphs.push_back(graph);
  }
  return true;
}

void PinnedBlocks::release_idle() {
  State& state = *state_;
  const Statistics now = state.resource.statistics();
  if (now.held_bytes == now.live_bytes && state.in_graphs.bytes() == 0) return;
  if (!reclaim_unless_capturing(state.resource, state.device)) return;
  state.in_graphs.collect();
  state.resource.trim();
}

}  // namespace weir::detail

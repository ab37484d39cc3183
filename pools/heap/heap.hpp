#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <span>

#include <weir/pools/statistics.hpp>

#include "pools/heap/heap_state.hpp"

namespace weir::detail {

struct HeapOptions {
  std::shared_ptr<Budget> budget;
  std::size_t initial_size = 0;
  double slack = default_slack;
  /// These three are only for a GPU's memory.
  std::size_t spill = 0;
  std::chrono::duration<double> idle_delay{0};
  const RegionInfo* region = nullptr;

  /// From a resource's options, with a budget of its own.
  static HeapOptions of(const auto& options) {
    return {std::make_shared<Budget>(options.limit), options.initial_size, options.slack};
  }
};

/// A stream-ordered heap over any page source. Thread-safe. docs/architecture.md explains it.
///
/// Note [Children]. A heap makes a child heap for each region that allocates through it, under its
/// own budget, and one for what it spills. Every call covers the children too. A free looks at them
/// only once its block has not been found here, so they cost nothing until there are some.
class Heap {
 public:
  Heap(std::unique_ptr<PageSource> source, const HeapOptions& options);
  Heap(const Heap&) = delete;
  Heap& operator=(const Heap&) = delete;
  ~Heap();

  [[gnu::always_inline]] void* allocate(std::size_t bytes, StreamRef stream,
                                        std::size_t alignment) {
    if (is_diverted() || current_scope != nullptr) [[unlikely]] {
      return allocate_diverted(bytes, stream, alignment);
    }
    return allocate_here(bytes, stream, alignment);
  }

  /// Null on a miss in the stream's own cache. So it never waits for the GPU.
  void* allocate_if_cached(std::size_t bytes, StreamRef stream, std::size_t alignment) {
    Heap& heap = is_diverted() ? choose_heap() : *this;
    auto* pointer = reinterpret_cast<void*>(heap.take_cached(bytes, stream, alignment));
    if (pointer != nullptr) heap.state_->scopes.add(pointer, bytes);
    return pointer;
  }

  /// `bytes` is only a hint.
  [[gnu::always_inline]] void deallocate(void* pointer, std::size_t bytes,
                                         StreamRef stream) noexcept {
    if (!fork_guard_.may_clean_up()) [[unlikely]] {
      return;
    }
    state_->scopes.remove(pointer);
    // The driver is called first, while few values have to outlast the call.
    const StreamKey key = quick_key(stream);
    const auto address = reinterpret_cast<Address>(pointer);
    const Block block = state_->blocks.remove(address, bytes);
    if (block.bytes != 0 && !block.is_special() && (stream || block.origin() == 0)) [[likely]] {
      if (StreamCache* cache = state_->caches.guess(key)) [[likely]] {
        if (give(*cache, key, stream, address, block)) [[likely]] {
          return;
        }
      }
    }
    if (Heap* child = block.bytes == 0 ? child_with(pointer) : nullptr) {
      return child->deallocate_in_child(pointer, bytes, stream);
    }
    free_slowly(address, block, stream, {});
  }

  void deallocate_after(void* pointer, StreamRef stream,
                        std::span<const StreamRef> others) noexcept;

  /// As it was requested. 0 unless a live block starts there.
  [[nodiscard]] std::size_t block_size(const void* pointer) const noexcept;
  [[nodiscard]] const PageSource::Traits& traits() const { return state_->traits(); }
  [[nodiscard]] bool stitches() const { return state_->stitches(); }
  [[nodiscard]] Statistics statistics() const;
  [[nodiscard]] std::size_t largest_request();
  [[nodiscard]] HeapState& state() const { return *state_; }
  void reset_peaks();
  void trim(std::size_t keep);
  void reclaim();
  /// The same, but it returns false instead of breaking a capture that is known to be open.
  bool reclaim_unless_capturing(int device);
  /// Throws if the calling thread could not allocate now, as in a sleeping region.
  void require_usable() { static_cast<void>(is_diverted() ? choose_heap() : *this); }
  /// Its own, and then its children's.
  [[nodiscard]] std::vector<HeapState*> states() const;
  [[nodiscard]] bool can_spill() const noexcept { return options_.spill != 0; }
  /// What a framework has freed on the stream `from` then serves `to` in its place, or no stream if
  /// that is 0. All others still need a wait for the device. No work of `from` may be left by the
  /// time that `to` allocates.
  void pass_on_frees(StreamKey from, StreamKey to) noexcept;
  /// Trims to it. Pages that are in use stay, even beyond it.
  void set_limit(std::size_t limit);
  /// Calls `change` with the source and every mapped page while nothing else maps or unmaps any.
  /// Each stream's device is then checked anew.
  void change_access(const std::function<void(PageSource&, std::span<const Range>)>& change);

 private:
  static constexpr std::size_t largest_size = std::size_t{1} << 48U;
  /// No cache ever has it.
  static constexpr StreamKey no_key = 1;

  struct Child;

  [[nodiscard]] bool is_diverted() const noexcept {
    return state_->is_diverted.load(std::memory_order_relaxed);
  }
  [[gnu::always_inline]] void* allocate_here(std::size_t bytes, StreamRef stream,
                                             std::size_t alignment) {
    Address address = take_cached(bytes, stream, alignment);
    if (address == 0) [[unlikely]] {
      address = allocate_slowly(Block::of(bytes, alignment), stream, alignment);
    }
    return reinterpret_cast<void*>(address);
  }

  /// What a call must do once it has let go of its cache's lock.
  struct FollowUp {
    bool counts = false;
    /// If so, the cache has been pinned for it.
    bool fences = false;
  };

  /// Whether this thread's last block of more than most_unfenced bytes was for another stream. Such
  /// a block's free records an event anyway, so a hand-over adds little to its cost.
  static bool changes_stream(std::size_t bytes, StreamKey key) noexcept {
    return bytes > parameters::most_unfenced && key != stream_of_large_blocks();
  }
  static StreamKey& stream_of_large_blocks() noexcept {
    [[gnu::tls_model("initial-exec")]] thread_local StreamKey key = 0;
    return key;
  }

  /// The stream's key, unless there is anything unusual about it.
  [[gnu::always_inline]] StreamKey quick_key(StreamRef stream) const noexcept {
    CUstream handle = stream.handle();
    if (handle == nullptr) [[unlikely]] {
      return no_stream_key();
    }
    const Driver* cuda = loaded_driver.load(std::memory_order_acquire);
    if (cuda == nullptr) [[unlikely]] {
      return no_key;
    }
    // The legacy stream cannot be captured, and its fences are recorded on another stream.
    if (handle != CU_STREAM_LEGACY) {
      CUstreamCaptureStatus status{};
      if (cuda->stream_is_capturing.unchecked(handle, &status) != CUDA_SUCCESS ||
          status != CU_STREAM_CAPTURE_STATUS_NONE) [[unlikely]] {
        return no_key;
      }
    }
    const StreamState* state = StreamState::behind(stream);
    const StreamKey mark = DeviceFence::is_needed(stream) ? device_fence_key : 0;
    if (handle == CU_STREAM_PER_THREAD) [[unlikely]] {
      return quick_per_thread_key(*cuda, state) | mark;
    }
    if (state == nullptr) [[unlikely]] {
      unsigned long long id = 0;
      if (handle != CU_STREAM_LEGACY) {
        const bool known = cuda->stream_get_id.unchecked(handle, &id) == CUDA_SUCCESS;
        return known ? make_key(KeyKind::raw, id) | mark : no_key;
      }
      // Stream 0 is that of the current context, which may be a green one.
      CUcontext current = nullptr;
      cuda->ctx_get_current.unchecked(&current);
      if (legacy_ == nullptr || current != legacy_->first_context.handle()) return no_key;
      state = legacy_;
    }
    if (!state->timeline || state->timeline->is_requested()) [[unlikely]] {
      return no_key;
    }
    return state->key | mark;
  }
  StreamKey quick_per_thread_key(const Driver& cuda, const StreamState* state) const noexcept;

  [[gnu::always_inline]] Address take_cached(std::size_t bytes, StreamRef stream,
                                             std::size_t alignment) {
    Address address = 0;
    if (bytes <= largest_size && fork_guard_.is_this_process()) [[likely]] {
      const StreamKey key = quick_key(stream);
      StreamCache* cache = state_->caches.guess(key);
      if (cache != nullptr && !changes_stream(bytes, key)) [[likely]] {
        address = take(*cache, key, stream, Block::of(bytes, alignment), alignment);
      }
    }
    return address;
  }

  [[gnu::always_inline]] Address take(StreamCache& cache, StreamKey key, StreamRef stream,
                                      Block block, std::size_t alignment) {
    Address address = 0;
    FollowUp then;
    {
      const Locked locked{cache.lock};
      if (cache.checked_key != key) [[unlikely]] {
        return 0;
      }
      address = cache.take(block.size(), alignment);
      if (address == 0) [[unlikely]] {
        return 0;
      }
      enter(cache, address, block);
      then = {cache.credit < 0, cache.is_raw && cache.must_fence()};
      cache.pins += then.fences ? 1 : 0;
    }
    if (then.counts || then.fences) [[unlikely]] {
      follow_up(cache, stream.handle(), then, &UsageCounter::cover);
    }
    return address;
  }

  /// Makes a block live.
  [[gnu::always_inline]] void enter(StreamCache& cache, Address address, Block block)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(cache.lock) {
    block.marks |= std::uint64_t{cache.origin()} << Block::origin_shift;
    try {
      state_->blocks.add(address, block);
    } catch (...) {  // Only a small block, for which the host has no memory left.
      const Range range{address, address + block.size()};
      if (!block.is_special()) cache.accept({&range, 1}, cache.is_ordered());
      throw;
    }
    cache.count_allocation(block);
    if (cache.history && size_class_for(block.bytes) == large_class) [[unlikely]] {
      remember(cache, address, block);
    }
  }

  [[gnu::always_inline]] bool give(StreamCache& cache, StreamKey key, StreamRef stream,
                                   Address address, Block block) noexcept {
    FollowUp then;
    try {
      const Locked locked{cache.lock};
      if (cache.checked_key != key) [[unlikely]] {
        return false;
      }
      cache.give({address, address + block.size()});
      cache.count_free(address, block);
      cache.credit += static_cast<std::int64_t>(block.bytes);
      then = {!cache.is_creditor, cache.must_fence() || cache.must_enlist(address)};
      cache.pins += then.fences ? 1 : 0;
    } catch (const std::bad_alloc&) {
      return false;
    }
    if (then.counts || then.fences) [[unlikely]] {
      follow_up(cache, stream.handle(), then, &UsageCounter::add_creditor);
    }
    return true;
  }

  void remember(StreamCache& cache, Address address, Block block) noexcept
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(cache.lock);
  void follow_up(StreamCache& cache, CUstream stream, FollowUp then,
                 void (UsageCounter::*count)(StreamCache&) noexcept) noexcept;
  /// The stream's cache. Throws NotSupported if its device cannot use this memory.
  StreamCaches::Pinned cache_of(const StreamUse& stream);
  Address allocate_slowly(Block block, StreamRef stream, std::size_t alignment);
  Address allocate_in_capture(Block block, const StreamUse& stream, std::size_t alignment);

  // These are in free_path.cpp.
  struct Destination;
  void free_slowly(Address address, Block block, StreamRef stream,
                   std::span<const StreamRef> others) noexcept;
  Destination destination_of(Address address, Block block, StreamRef stream,
                             std::span<const StreamRef> others);
  void follow_origin(Origin origin, Destination& destination);
  void free_to_arena(Arena& arena, Range range, StreamRef stream,
                     std::span<const StreamRef> others);

  // These are in children.cpp.
  /// This one, or that of the thread's region. Throws if it cannot be used now.
  Heap& choose_heap();
  /// That of a region, or with null the one for spills. It is made if need be.
  Heap& child_for(const RegionInfo* region);
  [[nodiscard]] Heap* child_with(const void* pointer) const noexcept;
  void* allocate_diverted(std::size_t bytes, StreamRef stream, std::size_t alignment);
  void* spill(const OutOfMemory& cause, std::size_t bytes, StreamRef stream, std::size_t alignment);
  /// deallocate() cannot be inlined into itself.
  void deallocate_in_child(void* pointer, std::size_t bytes, StreamRef stream) noexcept;
  void destroy_children() noexcept;
  /// Whether it is this heap's or a region's, and not that for spills.
  [[nodiscard]] bool is_on_budget(const HeapState& state) const noexcept {
    return &state.backing.budget() == &state_->backing.budget();
  }
  void release_spilled_extents();

  void require_this_process() const;

  ForkGuard fork_guard_;
  std::shared_ptr<HeapState> state_;
  /// Whose default streams raw handles name; -1 for the current device's.
  int device_;
  const StreamState* legacy_;
  /// The context whose reset ends all the memory, cached blocks too. Only extents have one.
  const Context* owning_context_ = nullptr;
  HeapOptions options_;
  /// A list that only grows. The mutex is for adding to it, and for a change of access.
  std::atomic<Child*> children_{nullptr};
  std::mutex adding_;
  std::atomic<bool> has_spilled_{false};
};

}  // namespace weir::detail

#pragma once

#include <c10/util/flat_hash_map.h>

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <unordered_set>
#include <vector>

#include "block.hpp"
#include "counters.hpp"
#include "history.hpp"
#include "plugins/frameworks/late_frees.hpp"
#include "plugins/frameworks/reserved_memory.hpp"
#include "recursive_lock.hpp"

namespace weir::pytorch {

/// PyTorch's use of one GPU's default resource. Thread-safe.
///
/// Note [The GPU's lock]. It covers only this GPU's tables. It is never held across a wait for the
/// device, a call of the resource that may wait, or a user's allocator: the work that one waits for
/// may be a collective, which ends only when other threads have allocated and launched their parts.
class Gpu {
 public:
  /// A pool's live blocks at one moment.
  struct Checkpoint;

  explicit Gpu(DeviceIndex index);

  // gpu.cpp: blocks and the limit.
  /// Throws std::bad_alloc.
  void* allocate(std::size_t bytes, const c10::cuda::CUDAStream& stream, const Context& context);
  void* allocate_uncached(std::size_t bytes, bool is_counted);
  /// False if the block is not this GPU's.
  bool deallocate(void* pointer, const Context& context);
  /// Calls `action` under the lock, or returns false if the block is not this GPU's.
  bool with_block(const void* pointer, const std::function<void(Block&)>& action);
  /// Frees what waited for a live stream, and returns its Block::stream_key.
  std::uint64_t visit(const TorchStream& stream) {
    return stream.lasting != nullptr ? 0 : late_frees_.visit(stream.as_owner());
  }
  double fraction();
  void set_fraction(double fraction);
  /// PyTorch's setting applies anew, even if it has the value that it had before.
  void forget_fraction_setting() { fraction_setting_ = -1; }

  // gpu_pools.cpp: the pools of graphs, and MemPool.
  /// Adds a user to a MemPool. It takes its segments from `source`, if the first user has one.
  void open_pool(MempoolId_t id, const std::shared_ptr<caching::CUDAAllocator>& source);
  /// Calls `action` under the lock. Throws if there is no such pool.
  void with_pool(MempoolId_t id, const std::function<void(Pool&)>& action);
  void begin_route(MempoolId_t id, std::function<bool(cudaStream_t)> filter);
  void end_route(MempoolId_t id);
  /// From the pools that offer it. Null if none has room.
  void* allocate_when_full(std::size_t bytes, const c10::cuda::CUDAStream& stream,
                           const Context& context);
  std::unordered_set<void*> live_blocks(MempoolId_t id);
  std::shared_ptr<caching::AllocatorState> save(MempoolId_t id);
  /// The pool's blocks become those of `state`. It returns the ones that went, and that came.
  std::pair<std::unordered_set<void*>, std::vector<void*>> restore(
      const caching::AllocatorState& state, const Context& context);

  // gpu_release.cpp: what needs a wait for the device. While a capture may be open, a wait would
  // kill it. These then do what they can without one, and those that return a bool say false.
  /// Whether a stream of PyTorch's is capturing. It first retracts the captures that have failed.
  [[nodiscard]] bool finds_capture();
  /// Gives the heap all that could not be fenced, and all idle segments of pools with no user.
  bool reclaim();
  void empty_cache();
  /// Gives the system the idle segments of this one pool, if it has no user.
  void release_pool(MempoolId_t id);

  // gpu_reports.cpp
  caching::DeviceStats statistics();
  void reset_peaks();
  void reset_totals();
  void count_retry();
  /// Returns the bytes that tensors take.
  std::size_t count_failure(std::size_t bytes, std::size_t free, cudaStream_t stream,
                            const Context& context);
  void configure_history(const History::Settings& settings, bool clear);
  /// Adds this GPU's part. With a pool, that has only the pool's segments.
  void add_to(caching::SnapshotInfo& snapshot, MempoolId_t only, bool include_traces);

  const DeviceIndex index;
  detail::ReservedMemory reserved;
  const Resource& memory = reserved.resource();
  Streams streams{index};

 private:
  /// Recursive, as trackers may call back.
  using Lock = std::unique_lock<RecursiveLock>;
  using PoolPtr = std::shared_ptr<Pool>;
  struct Route {
    PoolPtr pool;
    std::function<bool(cudaStream_t)> takes;
    bool is_capture = false;
    /// Where and by whom it was begun.
    TorchStream stream;
    std::thread::id thread = std::this_thread::get_id();
  };

  void follow_settings();
  Block describe(std::size_t bytes, const c10::cuda::CUDAStream& stream, const Context& context);
  void free_with_details(std::byte* start, const Block& block);
  bool wait(bool reclaims);
  /// With no_pool it takes them all, and reclaims. Returns the bytes of the segments that it gave
  /// back, or nothing if it could not wait.
  std::optional<std::size_t> release_pools(MempoolId_t only);

  // Hold the lock for these.
  void* enter(std::byte* start, Block&& block);
  void* enter(Pool& pool, const detail::PrivatePool::Piece& piece, Block&& block);
  void count(Counters::Sign sign, std::byte* start, const Block& block, const Context& context);
  void report(Counters::Sign sign, std::byte* start, const Block& block, const Context& context);
  void report(MempoolId_t id, detail::PrivatePool::Change change,
              const detail::PrivatePool::Piece& segment);
  [[nodiscard]] std::size_t idle_bytes() const;
  /// Makes the pool if there is none.
  Pool& add_user(MempoolId_t id, const Resource& upstream);
  const PoolPtr& pool(MempoolId_t id);
  /// The latest that takes the stream, or null.
  [[nodiscard]] const Route* route_of(cudaStream_t stream) const;
  void retract_failed_captures();
  [[nodiscard]] bool is_unused(const Pool& pool) const;

  /// As it was configured, before PyTorch set any.
  const std::size_t first_limit_ = reserved.limit();
  /// PyTorch's per_process_memory_fraction, when it was last seen.
  std::atomic<double> fraction_setting_{1};
  detail::LateFrees late_frees_{memory};
  /// An allocation reads these two without the lock. The second is what tensors may take before
  /// they pass their high-water mark.
  std::atomic<bool> has_routes_{false};
  std::atomic<std::size_t> headroom_{0};

  RecursiveLock lock_;
  ska::flat_hash_map<const void*, Block> blocks_;
  Counters counters_;
  History history_{index};
  /// The blocks outside pools, and the pools' segments.
  std::size_t bytes_in_segments_ = 0;
  std::map<MempoolId_t, PoolPtr> pools_;
  std::vector<Route> routes_;
};

/// Lets PyTorch free the tensors that other processes have finished with. Hold no lock.
void run_free_callbacks();

}  // namespace weir::pytorch

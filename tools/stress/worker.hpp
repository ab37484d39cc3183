#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <optional>
#include <random>
#include <shared_mutex>
#include <vector>

#include "tools/stress/checker.hpp"
#include "tools/stress/graph.hpp"

namespace weir::tools {

/// What the workers of a run have in common.
struct StressShared {
  /// A block on its way to another thread, and what follows its last use.
  struct Parcel {
    Pattern pattern;
    std::optional<Event> ready;
    unsigned sender;
  };

  Resource resource;
  StressPlan plan;
  StressTally& tally;
  MemoryAttributes memory;
  /// None without a GPU.
  std::optional<Device> device;
  /// A stream that every thread may use.
  StressStream common;
  Mover mover{memory};

  std::atomic<bool> stop{false};
  std::atomic<bool> can_capture{true};
  /// Shared by captures, and exclusive for reclaim().
  std::shared_mutex capturing;
  /// Shared by the steps of a run that sleeps, and exclusive for a sleep. Steps first pass through
  /// `sleep_is_due`, or they would keep it from ever being free.
  std::shared_mutex awake;
  std::mutex sleep_is_due;
  std::mutex mail_lock;
  std::deque<Parcel> mail;
};

/// One thread's work. The thread itself may be replaced between stints.
class StressWorker {
 public:
  StressWorker(StressShared& shared, unsigned number);

  /// Returns with nothing left on this thread's default stream but work that is already queued.
  void run_stint();
  /// Checks and frees all that is left, once every stint is over.
  void finish();

 private:
  struct Block {
    Pattern pattern;
    /// The stream that used it last.
    std::size_t slot;
  };
  enum class Sizes { small, mixed };
  struct Replayable {
    StressGraph graph;
    Block output;
  };

  std::size_t below(std::size_t bound) { return random_() % bound; }
  bool one_in(std::size_t odds) { return below(odds) == 0; }
  std::size_t any_slot() { return below(streams_.size()); }

  void step();
  void step_or_sleep();
  std::shared_lock<std::shared_mutex> stay_awake();
  void rare_step();
  std::size_t pick_size();
  std::size_t pick_swarm_size(Sizes sizes);
  std::size_t any_size_to(std::size_t most);
  std::size_t mostly_whole_words(std::size_t bytes);
  void* allocate(std::size_t bytes, std::size_t slot);
  void write(std::span<const Pattern> patterns, std::size_t slot);
  void churn(std::size_t slot, std::size_t count, Sizes sizes = Sizes::small);
  void add_block();
  Block take_block(std::size_t index);
  void move_to(Block& block, std::size_t slot);
  void drop_block();
  void check(const Block& block);
  void free(const Block& block);
  void post(const Block& block);
  bool receive();
  void stall(std::size_t slot);
  void replace_stream(std::size_t slot);
  void vacate(std::size_t slot);
  void trim();
  void capture();
  void replay();
  void drop_graph();

  StressShared& shared_;
  const Resource& resource_;
  StressTally& tally_;
  unsigned number_;
  std::mt19937_64 random_;
  std::size_t largest_;
  std::size_t budget_;
  Checker checker_;
  std::vector<StressStream> streams_;
  std::vector<Block> blocks_;
  /// By slot, blocks that are written and checked together.
  std::vector<std::vector<Pattern>> swarms_;
  std::size_t live_ = 0;
  std::optional<Replayable> graph_;
};

}  // namespace weir::tools

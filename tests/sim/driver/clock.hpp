// Happens-before, as vector clocks.
#pragma once

#include <cstdint>
#include <memory>

namespace weir::sim {

/// A place on a timeline, which is a chain of operations that each come after the one before.
/// The default stamp is before everything.
struct Stamp {
  std::uint32_t timeline = 0;
  std::uint32_t step = 0;
};

Stamp start_timeline();
bool is_last(Stamp stamp);
/// Adds a step after `last`, which must be the last of its timeline.
Stamp extend(Stamp last);

/// Whether the host has learnt that this step is complete. All later submissions come after it.
bool is_observed(Stamp stamp);
void observe(Stamp stamp);

/// The latest step of each timeline that comes before some operation. It may forget observed steps.
///
/// Clocks are immutable trees that share their branches, so that the cost of joining or observing
/// one follows what is new in it, and not the number of streams there have ever been.
class Clock {
 public:
  [[nodiscard]] bool covers(Stamp stamp) const;
  void add(Stamp stamp);
  void join(const Clock& other);
  void observe_all() const;

  struct Node;

 private:
  std::shared_ptr<Node> root_;
};

}  // namespace weir::sim

#include "sim/driver/clock.hpp"

#include <algorithm>
#include <array>
#include <vector>

#include "sim/driver/base.hpp"

namespace weir::sim {

// The bits of a timeline's number, lowest first and without the leading one, are its node's path.
struct Clock::Node {
  Stamp stamp;
  std::array<std::shared_ptr<Node>, 2> children;
  bool observed = false;  // With all below it.
};

namespace {

using Tree = std::shared_ptr<Clock::Node>;

struct Timeline {
  std::uint32_t last = 0;
  std::uint32_t observed = 0;
};

struct Timelines {
  std::vector<Timeline> all{1};
};

Timeline& timeline_of(Stamp stamp) { return global<Timelines>().all[stamp.timeline]; }

bool is_spent(const Tree& tree) { return !tree || tree->observed; }

Tree with(const Tree& tree, std::uint32_t path, Stamp stamp) {
  auto copy = std::make_shared<Clock::Node>(is_spent(tree) ? Clock::Node{} : *tree);
  if (path == 1) {
    copy->stamp = stamp;
  } else {
    Tree& child = copy->children[path % 2];
    child = with(child, path / 2, stamp);
  }
  return copy;
}

Tree joined(const Tree& a, const Tree& b) {
  if (is_spent(a)) return is_spent(b) ? nullptr : b;
  if (is_spent(b) || a == b) return a;
  const Clock::Node both{
      a->stamp.step > b->stamp.step ? a->stamp : b->stamp,
      {joined(a->children[0], b->children[0]), joined(a->children[1], b->children[1])}};
  for (const Tree& same : {b, a}) {
    if (same->stamp.step == both.stamp.step && same->children == both.children) return same;
  }
  return std::make_shared<Clock::Node>(both);
}

void observe_tree(const Tree& tree) {
  if (is_spent(tree)) return;
  observe(tree->stamp);
  for (Tree& child : tree->children) {
    observe_tree(child);
    child.reset();
  }
  tree->observed = true;
}

}  // namespace

Stamp start_timeline() {
  auto& all = global<Timelines>().all;
  all.push_back({.last = 1});
  return {static_cast<std::uint32_t>(all.size() - 1), 1};
}

bool is_last(Stamp stamp) { return timeline_of(stamp).last == stamp.step; }

Stamp extend(Stamp last) { return {last.timeline, ++timeline_of(last).last}; }

bool is_observed(Stamp stamp) { return timeline_of(stamp).observed >= stamp.step; }

void observe(Stamp stamp) {
  Timeline& timeline = timeline_of(stamp);
  timeline.observed = std::max(timeline.observed, stamp.step);
}

bool Clock::covers(Stamp stamp) const {
  if (is_observed(stamp)) return true;
  const Node* node = root_.get();
  for (std::uint32_t path = stamp.timeline; node != nullptr && path > 1; path /= 2) {
    node = node->children[path % 2].get();
  }
  return node != nullptr && node->stamp.step >= stamp.step;
}

void Clock::add(Stamp stamp) {
  if (!covers(stamp)) root_ = with(root_, stamp.timeline, stamp);
}

void Clock::join(const Clock& other) { root_ = joined(root_, other.root_); }

void Clock::observe_all() const { observe_tree(root_); }

}  // namespace weir::sim

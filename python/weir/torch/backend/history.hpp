#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common.hpp"

namespace weir::pytorch {

/// The record of calls that snapshots show and trackers follow. Hold the backend's lock, except
/// where it says otherwise.
class History {
 public:
  struct Subject {
    DeviceIndex device = 0;
    const void* address = nullptr;
    std::size_t size = 0;
    cudaStream_t stream = nullptr;
    MempoolId_t pool = no_pool;
  };
  /// What a thread attaches to its entries. These need no lock.
  struct Labels {
    std::vector<std::string> compile_contexts;
    std::string user;
  };
  static Labels& labels();

  void configure(bool enabled, caching::CreateContextFn gather, std::size_t most_entries,
                 caching::RecordContext when, bool clear, const std::vector<std::string>& skipped);
  [[nodiscard]] bool is_enabled() const { return enabled_; }
  void attach(caching::AllocatorTraceTracker tracker) { trackers_.push_back(std::move(tracker)); }

  /// It may take Python's lock, so do not hold the backend's.
  [[nodiscard]] Context gather(caching::RecordContext level) const;
  void record(TraceEntry::Action action, const Subject& subject, const Context& context) {
    if (enabled_ || !trackers_.empty()) add(action, subject, context);
  }
  void annotate(DeviceIndex device, const std::vector<std::pair<std::string, std::string>>& pairs);
  void copy_to(caching::SnapshotInfo& snapshot);

 private:
  void add(TraceEntry::Action action, const Subject& subject, const Context& context);

  bool enabled_ = false;
  std::atomic<caching::CreateContextFn> gather_{nullptr};
  std::atomic<caching::RecordContext> when_{caching::RecordContext::NEVER};
  std::size_t most_entries_ = 1;
  std::vector<TraceEntry::Action> skipped_;
  std::map<DeviceIndex, std::deque<TraceEntry>> entries_;
  std::deque<c10::CachingDeviceAllocator::AnnotationEntry> annotations_;
  std::vector<caching::AllocatorTraceTracker> trackers_;
  std::optional<c10::ApproximateClockToUnixTimeConverter> clock_;
};

}  // namespace weir::pytorch

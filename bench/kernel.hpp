#pragma once

#include <cuda_runtime_api.h>

#include <chrono>
#include <cstdint>
#include <vector>

namespace weir::bench {

/// Queues a kernel of one thread that runs for `time`, and then writes `value` unless `to` is null.
/// The first call compiles it.
void launch(cudaStream_t stream, std::chrono::nanoseconds time, void* to, std::uint32_t value);

/// Keeps a few kernels queued on each stream. They report to host memory, so that watching them
/// takes none of the driver's locks.
class Feeder {
 public:
  explicit Feeder(std::vector<cudaStream_t> streams);
  Feeder(const Feeder&) = delete;
  Feeder& operator=(const Feeder&) = delete;
  ~Feeder();

  /// With no streams it only sleeps.
  void feed_for(std::chrono::milliseconds time);

 private:
  std::vector<cudaStream_t> streams_;
  std::vector<std::uint32_t> launched_;
  std::uint32_t* finished_ = nullptr;
};

}  // namespace weir::bench

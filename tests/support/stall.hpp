#pragma once

#include <cuda.h>

#include <memory>

namespace weir::test {

/// Holds back all later work on a stream until release(). The stream may be destroyed meanwhile.
///
/// If the time runs out first, the test fails and the stream is released, so code that wrongly
/// blocks the host does not hang the test. Neither making nor releasing one waits for the device.
class Stall {
 public:
  explicit Stall(CUstream stream, int timeout_ms = 20'000);
  Stall(const Stall&) = delete;
  Stall& operator=(const Stall&) = delete;
  ~Stall();

  /// Makes no driver call. Any thread may call it, any number of times.
  void release();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace weir::test

// Fails calls of the simulated driver, and holds the library to its contract for failures.
#pragma once

#include <functional>
#include <mutex>
#include <stdexcept>
#include <string>
#include <vector>

#include <weir/resources/resource.hpp>
#include <weir/runtime/error.hpp>

#include "support/cuda.hpp"

namespace weir::test {

/// The library broke a promise.
struct Finding : std::logic_error {
  using std::logic_error::logic_error;
};

void must(bool holds, const std::string& promise);

/// While it lives, it has the error handler and the driver's switches. All here throws Finding.
class Injector {
 public:
  Injector();
  Injector(const Injector&) = delete;
  Injector& operator=(const Injector&) = delete;
  ~Injector();

  /// The library's `nth` driver call from now fails.
  void arm(std::size_t nth, CUresult code);
  /// Returns whether the last one that was armed did.
  bool disarm();

  /// Runs `step`, which lets the armed call fail at most once. If that makes it throw, nothing may
  /// have changed, in the driver or in `memory`, and it is run again. A second exception passes.
  void attempt(const Resource* memory, const std::function<void()>& step);

  /// Once all that was made since the constructor is gone: the driver has nothing more alive than
  /// it had then, and has seen no race or other violation.
  void expect_nothing_left();

 private:
  bool is_armed_ = false;
  bool has_struck_ = false;
  CUresult code_ = CUDA_SUCCESS;
  sim::Live at_start_;
  std::mutex mutex_;
  std::vector<std::string> reports_;
  ErrorHandler previous_;
};

}  // namespace weir::test

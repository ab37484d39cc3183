// Settings of the calling thread that last for a scope.
#pragma once

#include "support/cuda.hpp"

namespace weir::test {

/// Hides this thread's calls from the simulated driver's counts, failures and hooks.
class Unobserved {
 public:
  Unobserved();
  Unobserved(const Unobserved&) = delete;
  Unobserved& operator=(const Unobserved&) = delete;
  ~Unobserved();

 private:
  bool previous_;
};

/// Retains the device's primary context for good, and again after a reset.
CUcontext primary_context(int device = 0);
CUcontext current_context();

class ContextScope {
 public:
  explicit ContextScope(int device = 0) : ContextScope(primary_context(device)) {}
  explicit ContextScope(CUcontext context);
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope();
};

/// Lets this thread make the calls that would otherwise break an open capture.
class RelaxedScope {
 public:
  RelaxedScope();
  RelaxedScope(const RelaxedScope&) = delete;
  RelaxedScope& operator=(const RelaxedScope&) = delete;
  ~RelaxedScope();

 private:
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

/// What the helpers work in, so that they disturb nothing that a test may be watching. A default
/// stream is that of the current context, or of device 0 if there is none.
class HelperScope {
 public:
  explicit HelperScope(CUstream stream);

 private:
  Unobserved unobserved_;
  ContextScope context_;
  RelaxedScope relaxed_;
};

}  // namespace weir::test

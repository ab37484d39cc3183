// Primary contexts. There are no others.
#pragma once

#include <bitset>
#include <memory>

#include "sim/driver/machine.hpp"
#include "sim/driver/scheduler.hpp"

namespace weir::sim {

struct Stream;

/// A reset keeps the object and its handle, and the next retain gives it a new id.
struct Context {
  int device = 0;
  std::uint64_t id = 0;  ///< 0 while there is no context.
  std::size_t references = 0;
  CUresult fault = CUDA_SUCCESS;
  std::bitset<max_devices> peers;
  Frontier all_work;
  Frontier blocking_work;  ///< What the next operation on the legacy stream waits for.
  std::shared_ptr<Stream> legacy_stream;

  [[nodiscard]] CUcontext handle() { return reinterpret_cast<CUcontext>(this); }
  /// Refuses if the context was destroyed or has faulted.
  void check_working() const;
};

Context& context_of_device(int device);
Context& context_of(CUcontext handle);
/// The current context, which must be working.
Context& working_context();

/// Waits for all that was submitted to the context.
void drain(Context& context);
/// Drops the context's work, as a crashed kernel does.
void kill_context(Context& context, CUresult fault);

}  // namespace weir::sim

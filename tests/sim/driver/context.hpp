// Primary contexts, those of cuCtxCreate, and green ones.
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
  unsigned flags = 0;
  CUresult fault = CUDA_SUCCESS;
  std::bitset<max_devices> peers;
  Frontier all_work;
  Frontier blocking_work;  ///< What the next operation on the legacy stream waits for.
  std::shared_ptr<Stream> legacy_stream;
  /// Set in a green context, which has only an id and a stream 0 of its own.
  Context* primary = nullptr;

  [[nodiscard]] CUcontext handle() { return reinterpret_cast<CUcontext>(this); }
  /// Refuses if the context was destroyed or has faulted.
  void check_working() const;
};

Context& context_of_device(int device);
Context& context_of(CUcontext handle);
/// The current context, which must be working, or the primary one of a green context.
Context& working_context();
/// Null unless a green context is current.
Context* current_green();
/// A new context that is not a primary one.
Context& make_context(int device);

/// Waits for all that was submitted to the context.
void drain(Context& context);
/// Drops the context's work, as a crashed kernel does.
void kill_context(Context& context, CUresult fault);

}  // namespace weir::sim

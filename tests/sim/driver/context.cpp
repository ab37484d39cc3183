#include "sim/driver/context.hpp"

#include <array>
#include <list>

#include "sim/driver/address_space.hpp"
#include "sim/driver/capture.hpp"
#include "sim/driver/entry.hpp"
#include "sim/driver/stream.hpp"
#include "sim/driver/thread.hpp"

namespace weir::sim {
namespace {

struct Contexts {
  Contexts() {
    for (int device = 0; device < max_devices; ++device) all[device].device = device;
  }

  std::array<Context, max_devices> all;
  std::list<Context> others;
  std::uint64_t last_id = 0;
};

Context& current_context() {
  require(!this_thread().contexts.empty(), CUDA_ERROR_INVALID_CONTEXT);
  return *this_thread().contexts.back();
}

Context& living_or_current(CUcontext handle) {
  Context& context = handle != nullptr ? context_of(handle) : current_context();
  require(context.id != 0, CUDA_ERROR_CONTEXT_IS_DESTROYED);
  return context;
}

void retain_context(CUcontext* handle, CUdevice device) {
  Context& context = context_of_device(device);
  put(handle, context.handle());
  ++context.references;
  if (context.id != 0) return;
  context.id = ++global<Contexts>().last_id;
  context.legacy_stream = make_stream(context, CU_STREAM_DEFAULT);
}

void reset(CUdevice device) {
  Context& context = context_of_device(device);
  abandon_captures(context);
  kill_context(context, CUDA_ERROR_CONTEXT_IS_DESTROYED);
  // Pool memory and virtual memory belong to no context, and stay.
  std::erase_if(regions(), [&](const auto& entry) { return entry.second->owner == &context; });
  for (Context& other : global<Contexts>().all) other.peers.reset(device);
  context = Context{.device = device, .references = context.references};
}

void release_context(CUdevice device) {
  Context& context = context_of_device(device);
  require(context.references > 0, CUDA_ERROR_INVALID_CONTEXT);
  if (--context.references == 0) reset(device);
}

void get_state(CUdevice device, unsigned* flags, int* active) {
  put(active, context_of_device(device).id != 0);
  put(flags, 0);
}

void get_current(CUcontext* handle) {
  const auto& stack = this_thread().contexts;
  put(handle, stack.empty() ? nullptr : stack.back()->handle());
}

void push(CUcontext handle) {
  require(handle != nullptr);
  this_thread().contexts.push_back(&context_of(handle));
}

void pop(CUcontext* handle) {
  put_optional(handle, current_context().handle());
  this_thread().contexts.pop_back();
}

void set_current(CUcontext handle) {
  Context* context = handle != nullptr ? &context_of(handle) : nullptr;
  auto& stack = this_thread().contexts;
  if (!stack.empty()) stack.pop_back();
  if (context != nullptr) stack.push_back(context);
}

void get_device_of(CUdevice* device, CUcontext handle) {
  put(device, living_or_current(handle).device);
}

void get_current_device(CUdevice* device) { get_device_of(device, nullptr); }

void get_context_id(CUcontext handle, unsigned long long* id) {
  put(id, living_or_current(handle).id);
}

void get_context_flags(unsigned* flags) { put(flags, working_context().flags); }

void set_context_flags(unsigned flags) { working_context().flags = flags; }

void synchronize_context(CUcontext handle) {
  Context& context = living_or_current(handle);
  context.check_working();
  require(!invalidate_captures(context), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  // In a green context, this stands for the wait for all of its streams.
  synchronize(context, context.primary != nullptr ? Ops{context.legacy_stream->last}
                                                  : context.all_work.all());
}

void synchronize_current() { synchronize_context(nullptr); }

void enable_peer(CUcontext handle, unsigned flags) {
  Context& context = working_context();
  const int peer = context_of(handle).device;
  require(flags == 0);
  require(peer != context.device, CUDA_ERROR_INVALID_CONTEXT);
  require(can_access_peer(context.device, peer), CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
  require(!context.peers[peer], CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
  context.peers.set(peer);
}

void disable_peer(CUcontext handle) {
  Context& context = working_context();
  const int peer = context_of(handle).device;
  require(context.peers[peer], CUDA_ERROR_PEER_ACCESS_NOT_ENABLED);
  context.peers.reset(peer);
}

const Exports context_exports{
    WEIR_SIM_CALL(cuDevicePrimaryCtxRetain, 7000, retain_context, plain),
    WEIR_SIM_CALL(cuDevicePrimaryCtxRelease, 11000, release_context, plain),
    WEIR_SIM_CALL(cuDevicePrimaryCtxReset, 11000, reset, plain),
    WEIR_SIM_CALL(cuDevicePrimaryCtxGetState, 7000, get_state, plain),
    WEIR_SIM_CALL(cuCtxGetCurrent, 4000, get_current, plain),
    WEIR_SIM_CALL(cuCtxSetCurrent, 4000, set_current, plain),
    WEIR_SIM_CALL(cuCtxPushCurrent, 4000, push, plain),
    WEIR_SIM_CALL(cuCtxPopCurrent, 4000, pop, infallible),
    WEIR_SIM_CALL(cuCtxGetDevice, 2000, get_current_device, plain),
    WEIR_SIM_CALL(cuCtxGetDevice, 13000, get_device_of, plain),
    WEIR_SIM_CALL(cuCtxGetId, 12000, get_context_id, plain),
    WEIR_SIM_CALL(cuCtxGetFlags, 7000, get_context_flags, plain),
    WEIR_SIM_CALL(cuCtxSetFlags, 12010, set_context_flags, plain),
    WEIR_SIM_CALL(cuCtxSynchronize, 2000, synchronize_current, plain),
    WEIR_SIM_CALL(cuCtxSynchronize, 13000, synchronize_context, plain),
    WEIR_SIM_CALL(cuCtxEnablePeerAccess, 4000, enable_peer, plain),
    WEIR_SIM_CALL(cuCtxDisablePeerAccess, 4000, disable_peer, plain),
};

}  // namespace

void Context::check_working() const {
  require(id != 0, CUDA_ERROR_CONTEXT_IS_DESTROYED);
  require(fault == CUDA_SUCCESS, fault);
}

Context& context_of_device(int device) {
  device_at(device);
  return global<Contexts>().all[device];
}

Context& context_of(CUcontext handle) {
  require(handle != nullptr, CUDA_ERROR_INVALID_CONTEXT);
  for (Context& context : global<Contexts>().all) {
    if (context.handle() == handle) return context;
  }
  for (Context& context : global<Contexts>().others) {
    if (context.handle() == handle && context.id != 0) return context;
  }
  refuse_dead("context", address_of(handle), CUDA_ERROR_INVALID_CONTEXT);
}

Context& working_context() {
  Context& current = current_context();
  Context& context = current.primary != nullptr ? *current.primary : current;
  context.check_working();
  return context;
}

Context* current_green() {
  const auto& stack = this_thread().contexts;
  return !stack.empty() && stack.back()->primary != nullptr ? stack.back() : nullptr;
}

Context& make_context(int device) {
  device_at(device);
  auto& contexts = global<Contexts>();
  return contexts.others.emplace_back(Context{.device = device, .id = ++contexts.last_id});
}

void drain(Context& context) { wait_for(context.all_work.all()); }

void kill_context(Context& context, CUresult fault) {
  context.fault = fault;
  for (const OpPtr& op : context.all_work.unobserved()) observe(*op);
  poll();
}

}  // namespace weir::sim

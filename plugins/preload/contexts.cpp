#include "plugins/preload/contexts.hpp"

#include <atomic>
#include <mutex>

#include <weir/resources/default_resource.hpp>

#include "plugins/frameworks/framework.hpp"
#include "plugins/preload/allocations.hpp"
#include "plugins/preload/captures.hpp"
#include "plugins/preload/overrides.hpp"
#include "pools/pages/access.hpp"
#include "pools/pages/peer_grants.hpp"

namespace weir::preload {
namespace {

using detail::Context;
using detail::driver;

struct GpuState {
  std::atomic<Context*> primary{nullptr};
  /// From cuMemAlloc, or 0. wait_beside_capture() needs one even when the GPU is full.
  std::atomic<CUdeviceptr> spare_byte{0};
  /// Held while a wait uses the spare byte. Another one would wait for the same work anyway.
  std::mutex waiting;
  /// By the peer's ordinal.
  std::vector<std::atomic<bool>> is_open_to =
      std::vector<std::atomic<bool>>(static_cast<std::size_t>(driver().device_count));
};

std::vector<GpuState>& gpu_states() {
  static auto* const all =
      new std::vector<GpuState>(static_cast<std::size_t>(driver().device_count));
  return *all;
}

GpuState& state_of(int device) { return gpu_states().at(static_cast<std::size_t>(device)); }

/// A reset may also come through the driver's private tables, which no override sees.
Context* known_primary_context(int device) {
  std::atomic<Context*>& slot = state_of(device).primary;
  Context* known = slot.load(std::memory_order_acquire);
  if (known == nullptr || !known->was_reset()) return known;
  end_allocations_of(*known);
  if (slot.compare_exchange_strong(known, nullptr)) state_of(device).spare_byte = 0;
  return nullptr;
}

/// Keeps `byte` as the spare one. With 0 it allocates one, if there is room.
void keep_spare_byte(const Context& context, CUdeviceptr byte = 0) {
  const detail::ContextScope relaxed{context};
  if (byte == 0 && driver().mem_alloc.unchecked(&byte, std::size_t{1}) != CUDA_SUCCESS) return;
  if (const CUdeviceptr other = state_of(context.device()).spare_byte.exchange(byte))
    driver().mem_free.unchecked(other);
}

/// Any wait for a context breaks its captures, but for the one inside cuMemFree. So a real
/// allocation is freed, in the caller's capture mode.
void wait_beside_capture(const Context& context) {
  const std::lock_guard lock{state_of(context.device()).waiting};
  CUdeviceptr byte = state_of(context.device()).spare_byte.exchange(0);
  if (byte == 0) {
    const detail::ContextScope relaxed{context};
    driver().mem_alloc(&byte, std::size_t{1});
  }
  const CUresult result = driver().mem_free.unchecked(byte);
  keep_spare_byte(context, result == CUDA_SUCCESS ? 0 : byte);
  driver().mem_free.check(result);
}

/// For a current context that the program has made itself, which virtual memory also serves.
void wait_for_own_context() {
  if (!has_open_capture()) return driver().ctx_synchronize();
  CUdeviceptr byte = 0;
  {
    const detail::RelaxedCapture relaxed;
    driver().mem_alloc(&byte, std::size_t{1});
  }
  driver().mem_free(byte);
}

}  // namespace

std::optional<int> device_of(CUcontext handle) try {
  if (handle == nullptr) return {};
  const detail::ContextScope scope{handle};
  CUdevice device = 0;
  driver().ctx_get_device(&device);
  return device;
} catch (const DriverError&) {
  return {};
}

Context* active_primary_context(int device) {
  if (Context* known = known_primary_context(device)) return known;
  unsigned flags = 0;
  int is_active = 0;
  driver().primary_ctx_get_state(device, &flags, &is_active);
  if (is_active == 0) return nullptr;
  Context& context = Context::of(device);
  if (state_of(device).primary.exchange(&context) != &context) keep_spare_byte(context);
  return &context;
}

Context* as_primary_context(CUcontext handle) {
  std::optional<int> device;
  for (const GpuState& gpu : gpu_states()) {
    const Context* known = gpu.primary.load(std::memory_order_acquire);
    if (known != nullptr && known->handle() == handle) device = known->device();
  }
  if (!device) device = device_of(handle);
  Context* primary = device ? active_primary_context(*device) : nullptr;
  return primary != nullptr && primary->handle() == handle ? primary : nullptr;
}

CUcontext current_context() {
  CUcontext handle = nullptr;
  return driver().ctx_get_current.unchecked(&handle) == CUDA_SUCCESS ? handle : nullptr;
}

CUcontext context_of(CUstream stream) {
  CUcontext handle = nullptr;
  return driver().stream_get_ctx.unchecked(stream, &handle) == CUDA_SUCCESS ? handle : nullptr;
}

std::vector<int> gpus_in_use() {
  std::vector<int> devices;
  for (int device = 0; device < driver().device_count; ++device) {
    if (known_primary_context(device) != nullptr) devices.push_back(device);
  }
  return devices;
}

void grant_access(int owner, int peer) {
  if (owner == peer) return;
  state_of(owner).is_open_to.at(static_cast<std::size_t>(peer)) = true;
  detail::open_heap_to(default_resource(Device{owner}), Device{peer});
  detail::note_peer_grant(detail::attributes_of(MemoryKind::device, Device{owner}), {Device{peer}});
}

void wait_as_free_does(int device) {
  const CUcontext handle = current_context();
  const Context* current = as_primary_context(handle);
  if (current == nullptr && device_of(handle)) wait_for_own_context();
  for (int gpu = 0; gpu < driver().device_count; ++gpu) {
    const bool may_use_it = gpu == device || (current != nullptr && gpu == current->device()) ||
                            state_of(device).is_open_to[static_cast<std::size_t>(gpu)];
    Context* context = may_use_it ? active_primary_context(gpu) : nullptr;
    // A capture can fork to another GPU's streams unseen.
    if (context != nullptr && (has_open_capture() || !context->synchronize_unless_capturing()))
      wait_beside_capture(*context);
  }
}

CUresult enable_peer_access(PFN_cuCtxEnablePeerAccess_v4000 next, CUcontext owner, unsigned flags) {
  const CUresult result = next(owner, flags);
  if (result != CUDA_SUCCESS && result != CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) return result;
  const Context* primary = as_primary_context(owner);
  const std::optional<int> peer = device_of(current_context());
  if (primary != nullptr && peer) grant_access(primary->device(), *peer);
  return result;
}

CUresult reset_device(PFN_cuDevicePrimaryCtxReset_v11000 next, CUdevice device) {
  const CUresult result = next(device);
  if (result != CUDA_SUCCESS || state_of(device).primary == nullptr) return result;
  known_primary_context(device);
  // Programs reset a GPU to leave its memory to others.
  detail::reporting([&] { default_resource(Device{device}).trim(); });
  return result;
}

}  // namespace weir::preload

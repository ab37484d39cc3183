// The calls that allocate and free. Whatever is unusual goes to the driver, which has the right
// answer or the right error for it.
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <atomic>

#include <weir/resources/default_resource.hpp>
#include <weir/runtime/held_stream.hpp>

#include "plugins/frameworks/framework.hpp"
#include "plugins/preload/allocations.hpp"
#include "plugins/preload/captures.hpp"
#include "plugins/preload/contexts.hpp"
#include "plugins/preload/idle_memory.hpp"
#include "plugins/preload/memory_pools.hpp"
#include "plugins/preload/overrides.hpp"
#include "pools/heap/gpu_heaps.hpp"
#include "resources/config/default_peers.hpp"
#include "runtime/support/process.hpp"

namespace weir::preload {
namespace {

using detail::Context;

void* allocate_or_reclaim(const Resource& resource, int device, std::size_t bytes,
                          StreamRef stream) {
  // A library's own state must not sleep with the region that happened to be current.
  const detail::OutsideRegions outside;
  const auto attempt = [&] { return resource.allocate(bytes, stream, detail::texture_alignment); };
  try {
    return attempt();
  } catch (const OutOfMemory&) {
    // The last frees of a quiet stream have no event, and the program cannot call reclaim().
    if (resource.statistics().pending_bytes == 0 ||
        !detail::reclaim_unless_capturing(resource, Device{device})) {
      throw;
    }
  }
  return attempt();
}

/// False leaves the request to the driver.
bool serve(CUdeviceptr* address, std::size_t bytes, Context& context, StreamRef stream,
           std::shared_ptr<Pool> pool) {
  // At exit weir no longer frees.
  if (address == nullptr || bytes == 0 || detail::process_is_exiting) return false;
  const int device = context.device();
  const Resource& resource = default_resource(Device{device});
  static std::atomic<bool> has_told_of_limit{false};
  static std::atomic<bool> has_told_of_refusal{false};
  // A small block can keep a whole extent, so such a heap could run out where the driver would not.
  if (detail::has_fallen_back_to_extents(Device{device})) {
    if (!has_told_of_refusal.exchange(true)) {
      detail::warn(absl::StrCat("--preload leaves GPU ", device,
                                " to CUDA's allocator, with no limit: it has no virtual memory, or "
                                "another GPU has no path to it. Hide the other GPUs with "
                                "CUDA_VISIBLE_DEVICES, or set stitch=false"));
    }
    return false;
  }
  void* pointer = nullptr;
  try {
    pointer = allocate_or_reclaim(resource, device, bytes, stream);
  } catch (const OutOfMemory& error) {
    // The program's own message would blame a GPU that has memory to spare.
    if (resource.statistics().limit != unlimited && !has_told_of_limit.exchange(true))
      detail::report(error);
    throw;
  } catch (const DriverError&) {
    throw;
  } catch (const Error& error) {  // As from a heap of cuMemAlloc's memory, after a reset.
    if (!has_told_of_refusal.exchange(true))
      detail::warn(absl::StrCat("CUDA's allocator takes over, as weir's refuses: ", error.what()));
    return false;
  }
  const auto start = reinterpret_cast<detail::Address>(pointer);
  try {
    add_allocation({{start, start + bytes}, 0, device, &context, &resource, std::move(pool)});
  } catch (const std::bad_alloc&) {
    resource.deallocate(pointer, bytes, stream);
    throw;
  }
  *address = start;
  return true;
}

/// What the driver says to stream-ordered work on memory that no graph has allocated.
CUresult check_not_capturing(CUstream stream) {
  CUstreamCaptureStatus status{};
  const CUresult result = detail::driver().stream_is_capturing.unchecked(stream, &status);
  if (result != CUDA_SUCCESS) return result;
  return status == CU_STREAM_CAPTURE_STATUS_NONE ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

bool serve_plain(CUdeviceptr* address, std::size_t bytes) {
  Context* context = as_primary_context(current_context());
  // The question about the legacy stream is the cheapest that fails after a kernel's fault.
  return context != nullptr && !has_open_capture(*context) &&
         check_not_capturing(CU_STREAM_LEGACY) == CUDA_SUCCESS &&
         serve(address, bytes, *context, no_stream, nullptr);
}

/// Without a `handle` it is the current pool of the stream's GPU.
bool serve_in_order(CUdeviceptr* address, std::size_t bytes, std::optional<CUmemoryPool> handle,
                    CUstream stream) {
  if (check_not_capturing(stream) != CUDA_SUCCESS) return false;
  Context* context = as_primary_context(context_of(stream));
  if (context == nullptr) return false;
  std::shared_ptr<Pool> pool = handle ? find_pool(*handle) : find_current_pool(context->device());
  return pool && pool->device == context->device() &&
         serve(address, bytes, *context, stream, std::move(pool));
}

/// Whether a free of `address`, at which no allocation starts, must be kept from the driver. That
/// would take it for the start of a heap's own extent or page.
bool is_bad_free(detail::Address address) {
  if (address == 0) return false;
  for (const auto& heap : detail::gpu_heaps()) {
    if (!heap->pages.pages_in({address, address + 1}).empty()) return true;
    if (!heap->views.parts(address, 1).empty()) return true;
  }
  return false;
}

/// `finish` takes the allocation that starts at `address`.
CUresult free_with(detail::Address address, auto in_driver, auto finish) {
  const std::optional<Allocation> found = find_allocation(address);
  if (found && !found->is_imported && found->range.start == address) return finish(*found);
  if (!found && !is_bad_free(address)) return in_driver();
  // The checking mode says which mistake it is, and where the block came from.
  const int device = static_cast<int>(ask_driver(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address));
  const Resource& resource = default_resource(Device{device});
  auto* pointer = reinterpret_cast<void*>(address);
  if (detail::bare_heap(resource) == nullptr && !resource.owns(pointer))
    resource.deallocate(pointer, no_stream);
  return CUDA_ERROR_INVALID_VALUE;
}

/// For a stream of no primary context. Only a green context's can take weir's events.
bool is_green(CUstream stream, int device) try {
  return device_of(context_of(stream)) == device && Context::of(stream).device() == device;
} catch (const NotSupported&) {
  return false;
}

CUresult release(const Allocation& allocation, StreamRef stream) {
  if (!remove_allocation(allocation)) return CUDA_ERROR_INVALID_VALUE;
  allocation.resource->deallocate(pointer_to(allocation.range), allocation.range.size(), stream);
  return CUDA_SUCCESS;
}

}  // namespace

CUresult allocate(PFN_cuMemAlloc_v3020 next, CUdeviceptr* address, std::size_t bytes) {
  return serve_plain(address, bytes) ? CUDA_SUCCESS : with_idle_memory(next, address, bytes);
}

CUresult allocate_pitched(PFN_cuMemAllocPitch_v3020 next, CUdeviceptr* address, std::size_t* pitch,
                          std::size_t width, std::size_t height, unsigned element) {
  const std::size_t row = detail::round_up(width, detail::texture_alignment);
  std::size_t bytes = 0;
  if (pitch == nullptr || (element != 4 && element != 8 && element != 16) ||
      __builtin_mul_overflow(row, height, &bytes) || !serve_plain(address, bytes)) {
    return with_idle_memory(next, address, pitch, width, height, element);
  }
  *pitch = row;
  return CUDA_SUCCESS;
}

CUresult allocate_async(PFN_cuMemAllocAsync_v11020 next, CUdeviceptr* address, std::size_t bytes,
                        CUstream stream) {
  if (serve_in_order(address, bytes, {}, stream)) return CUDA_SUCCESS;
  return with_idle_memory(next, address, bytes, stream);
}

CUresult allocate_from_pool(PFN_cuMemAllocFromPoolAsync_v11020 next, CUdeviceptr* address,
                            std::size_t bytes, CUmemoryPool pool, CUstream stream) {
  if (serve_in_order(address, bytes, pool, stream)) return CUDA_SUCCESS;
  return with_idle_memory(next, address, bytes, pool, stream);
}

CUresult deallocate(PFN_cuMemFree_v3020 next, CUdeviceptr address) {
  const auto finish = [](const Allocation& allocation) {
    // For stream-ordered memory, the caller vouches that its work is complete.
    if (!allocation.pool) wait_as_free_does(allocation.device);
    return release(allocation, no_stream);
  };
  return free_with(
      address, [&] { return next(address); }, finish);
}

CUresult deallocate_async(PFN_cuMemFreeAsync_v11020 next, CUdeviceptr address, CUstream stream) {
  const auto finish = [stream](const Allocation& allocation) {
    if (const CUresult result = check_not_capturing(stream); result != CUDA_SUCCESS) return result;
    const Context* context = as_primary_context(context_of(stream));
    if (context == nullptr) {
      if (is_green(stream, allocation.device)) return release(allocation, stream);
      const detail::RelaxedCapture relaxed;
      detail::driver().stream_synchronize(stream);
      return release(allocation, no_stream);
    }
    // A resource takes a default stream for that of its own GPU.
    if (context->device() == allocation.device) return release(allocation, stream);
    return release(allocation, detail::HeldStream{stream, context->device()}.get());
  };
  return free_with(
      address, [&] { return next(address, stream); }, finish);
}

}  // namespace weir::preload

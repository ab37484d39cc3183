#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include <atomic>
#include <string>

#include <weir/runtime/report.hpp>

// Every entry point that weir calls: the member of Driver, the driver's name, and the version it
// is asked for at. A fixed version fixes the signature, whichever toolkit weir is built with.
#define WEIR_DRIVER_CALLS(X)                                         \
  X(init, cuInit, 2000)                                              \
  X(driver_get_version, cuDriverGetVersion, 2020)                    \
  X(get_error_name, cuGetErrorName, 6000)                            \
  X(get_error_string, cuGetErrorString, 6000)                        \
  X(device_get_count, cuDeviceGetCount, 2000)                        \
  X(device_get_name, cuDeviceGetName, 2000)                          \
  X(device_total_mem, cuDeviceTotalMem, 3020)                        \
  X(device_get_attribute, cuDeviceGetAttribute, 2000)                \
  X(device_can_access_peer, cuDeviceCanAccessPeer, 4000)             \
  X(primary_ctx_retain, cuDevicePrimaryCtxRetain, 7000)              \
  X(ctx_get_current, cuCtxGetCurrent, 4000)                          \
  X(ctx_push, cuCtxPushCurrent, 4000)                                \
  X(ctx_pop, cuCtxPopCurrent, 4000)                                  \
  X(ctx_get_device, cuCtxGetDevice, 2000)                            \
  X(ctx_get_id, cuCtxGetId, 12000)                                   \
  X(ctx_synchronize, cuCtxSynchronize, 2000)                         \
  X(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, 10010) \
  X(stream_create, cuStreamCreateWithPriority, 5050)                 \
  X(stream_destroy, cuStreamDestroy, 4000)                           \
  X(stream_get_ctx, cuStreamGetCtx, 9020)                            \
  X(stream_get_id, cuStreamGetId, 12000)                             \
  X(stream_query, cuStreamQuery, 2000)                               \
  X(stream_synchronize, cuStreamSynchronize, 2000)                   \
  X(stream_wait_event, cuStreamWaitEvent, 3020)                      \
  X(stream_is_capturing, cuStreamIsCapturing, 10000)                 \
  X(stream_get_capture_info, cuStreamGetCaptureInfo, 11030)          \
  X(user_object_create, cuUserObjectCreate, 11030)                   \
  X(user_object_release, cuUserObjectRelease, 11030)                 \
  X(graph_retain_user_object, cuGraphRetainUserObject, 11030)        \
  X(event_create, cuEventCreate, 2000)                               \
  X(event_destroy, cuEventDestroy, 4000)                             \
  X(event_record, cuEventRecord, 2000)                               \
  X(event_query, cuEventQuery, 2000)                                 \
  X(event_synchronize, cuEventSynchronize, 2000)                     \
  X(event_elapsed_time, cuEventElapsedTime, 2000)                    \
  X(pointer_get_attributes, cuPointerGetAttributes, 7000)            \
  X(mem_get_info, cuMemGetInfo, 3020)                                \
  X(mem_get_granularity, cuMemGetAllocationGranularity, 10020)       \
  X(mem_address_reserve, cuMemAddressReserve, 10020)                 \
  X(mem_address_free, cuMemAddressFree, 10020)                       \
  X(mem_create, cuMemCreate, 10020)                                  \
  X(mem_release, cuMemRelease, 10020)                                \
  X(mem_map, cuMemMap, 10020)                                        \
  X(mem_unmap, cuMemUnmap, 10020)                                    \
  X(mem_set_access, cuMemSetAccess, 10020)

namespace weir::detail {

/// An entry point that knows its name, for errors.
template <class Function>
struct Call {
  Function function = nullptr;
  const char* name = "";

  /// Throws DriverError, or OutOfMemory.
  template <class... Arguments>
  void operator()(Arguments... arguments) const {
    check(function(arguments...));
  }
  template <class... Arguments>
  CUresult unchecked(Arguments... arguments) const noexcept {
    return function(arguments...);
  }
  void check(CUresult result) const {
    if (result != CUDA_SUCCESS) throw_driver_error(name, result);
  }
};

struct Driver {
#define WEIR_MEMBER(member, name, version) Call<PFN_##name##_v##version> member{nullptr, #name};
  WEIR_DRIVER_CALLS(WEIR_MEMBER)
#undef WEIR_MEMBER
  int version = 0;
  int device_count = 0;
};

/// Null until the driver is initialised, and again in the child of a fork.
inline std::atomic<const Driver*> loaded_driver{nullptr};

const Driver& load_driver();

/// Loads and initialises the driver on first use. Throws NotSupported, with the reason, if it
/// can't.
inline const Driver& driver() {
  const Driver* loaded = loaded_driver.load(std::memory_order_acquire);
  return loaded != nullptr ? *loaded : load_driver();
}

/// Whether weir or anything else in the process has initialised the driver. It never does so.
bool driver_is_in_use() noexcept;

/// As in "CUDA_ERROR_INVALID_VALUE: invalid argument".
std::string explain(CUresult result);

}  // namespace weir::detail

#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include <atomic>
#include <string>

#include "runtime/support/report.hpp"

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
  X(primary_ctx_get_state, cuDevicePrimaryCtxGetState, 7000)         \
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
  X(mem_alloc, cuMemAlloc, 3020)                                     \
  X(mem_free, cuMemFree, 3020)                                       \
  X(mem_host_alloc, cuMemHostAlloc, 2020)                            \
  X(mem_free_host, cuMemFreeHost, 2000)                              \
  X(mem_host_register, cuMemHostRegister, 6050)                      \
  X(mem_host_unregister, cuMemHostUnregister, 4000)                  \
  X(mem_prefetch_async, cuMemPrefetchAsync, 12020)                   \
  X(mem_advise, cuMemAdvise, 12020)                                  \
  X(memcpy_async, cuMemcpyAsync, 4000)                               \
  X(memcpy_peer_async, cuMemcpyPeerAsync, 4000)                      \
  X(memset_d8_async, cuMemsetD8Async, 3020)                          \
  X(memset_d16_async, cuMemsetD16Async, 3020)                        \
  X(memset_d32_async, cuMemsetD32Async, 3020)                        \
  X(launch_host_func, cuLaunchHostFunc, 10000)                       \
  X(ctx_enable_peer_access, cuCtxEnablePeerAccess, 4000)             \
  X(pool_create, cuMemPoolCreate, 11020)                             \
  X(pool_destroy, cuMemPoolDestroy, 11020)                           \
  X(pool_get_attribute, cuMemPoolGetAttribute, 11020)                \
  X(pool_set_attribute, cuMemPoolSetAttribute, 11020)                \
  X(pool_get_access, cuMemPoolGetAccess, 11020)                      \
  X(pool_set_access, cuMemPoolSetAccess, 11020)                      \
  X(pool_trim_to, cuMemPoolTrimTo, 11020)                            \
  X(mem_alloc_async, cuMemAllocAsync, 11020)                         \
  X(mem_alloc_from_pool_async, cuMemAllocFromPoolAsync, 11020)       \
  X(mem_free_async, cuMemFreeAsync, 11020)                           \
  X(stream_begin_capture, cuStreamBeginCapture, 10010)               \
  X(stream_end_capture, cuStreamEndCapture, 10000)                   \
  X(graph_destroy, cuGraphDestroy, 10000)                            \
  X(graph_get_nodes, cuGraphGetNodes, 10000)                         \
  X(graph_get_edges, cuGraphGetEdges, 10000)                         \
  X(graph_node_get_dependencies, cuGraphNodeGetDependencies, 10000)  \
  X(graph_instantiate, cuGraphInstantiateWithFlags, 11040)           \
  X(graph_launch, cuGraphLaunch, 10000)                              \
  X(graph_exec_destroy, cuGraphExecDestroy, 10000)                   \
  X(graph_mem_get_attribute, cuDeviceGetGraphMemAttribute, 11040)    \
  X(graph_mem_set_attribute, cuDeviceSetGraphMemAttribute, 11040)    \
  X(graph_mem_trim, cuDeviceGraphMemTrim, 11040)                     \
  X(device_get_uuid, cuDeviceGetUuid, 11040)                         \
  X(stream_add_callback, cuStreamAddCallback, 5000)                  \
  X(stream_wait_value, cuStreamWaitValue32, 11070)                   \
  X(mem_host_get_device_pointer, cuMemHostGetDevicePointer, 3020)    \
  X(mem_get_address_range, cuMemGetAddressRange, 3020)               \
  X(mem_export, cuMemExportToShareableHandle, 10020)                 \
  X(mem_import, cuMemImportFromShareableHandle, 10020)               \
  X(pool_export, cuMemPoolExportToShareableHandle, 11020)            \
  X(pool_import, cuMemPoolImportFromShareableHandle, 11020)          \
  X(pool_export_pointer, cuMemPoolExportPointer, 11020)              \
  X(pool_import_pointer, cuMemPoolImportPointer, 11020)              \
  X(mem_get_info, cuMemGetInfo, 3020)                                \
  X(mem_get_granularity, cuMemGetAllocationGranularity, 10020)       \
  X(mem_address_reserve, cuMemAddressReserve, 10020)                 \
  X(mem_address_free, cuMemAddressFree, 10020)                       \
  X(mem_create, cuMemCreate, 10020)                                  \
  X(mem_release, cuMemRelease, 10020)                                \
  X(mem_retain_handle, cuMemRetainAllocationHandle, 11000)           \
  X(mem_properties, cuMemGetAllocationPropertiesFromHandle, 10020)   \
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
  /// Where giving up would leak, or leave the thread changed.
  template <class... Arguments>
  void with_second_try(Arguments... arguments) const {
    if (function(arguments...) != CUDA_SUCCESS) (*this)(arguments...);
  }
  template <class... Arguments>
  CUresult unchecked(Arguments... arguments) const noexcept {
    return function(arguments...);
  }
  void check(CUresult result) const {
    if (result != CUDA_SUCCESS) throw_driver_error(name, result);
  }
};

inline constexpr int oldest_driver_version = 12020;
/// The library that `weir run --preload` puts in the driver's place exports this too.
inline constexpr const char* preload_symbol = "weir_preload_get_proc_address";

struct Driver {
#define WEIR_MEMBER(member, name, version) Call<PFN_##name##_v##version> member{nullptr, #name};
  WEIR_DRIVER_CALLS(WEIR_MEMBER)
#undef WEIR_MEMBER
  int version = 0;
  int device_count = 0;
  /// Whether the process runs under `weir run --preload`. These calls then bypass its overrides.
  bool is_preloaded = false;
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

void* find_optional_call(const char* name, int version);

/// A Call outside the list above. Its function is null if the driver lacks it.
#define WEIR_OPTIONAL_CALL(name, version)                                                          \
  ::weir::detail::Call<PFN_##name##_v##version> {                                                  \
    reinterpret_cast<PFN_##name##_v##version>(::weir::detail::find_optional_call(#name, version)), \
        #name                                                                                      \
  }

/// Whether weir or anything else in the process has initialised the driver. It never does so.
bool driver_is_in_use() noexcept;

/// As in "CUDA_ERROR_INVALID_VALUE: invalid argument".
std::string explain(CUresult result);

}  // namespace weir::detail

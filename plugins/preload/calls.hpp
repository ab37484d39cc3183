// The driver calls that `weir run --preload` overrides. This is all that the shim, which stands in
// for libcuda.so.1, knows of the library.
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

// The override, the driver's name, the version that fixes the signature, the exported symbol, and
// the number of parameters.
#define WEIR_PRELOAD_CALLS(X)                                                                   \
  X(allocate, cuMemAlloc, 3020, cuMemAlloc_v2, 2)                                               \
  X(allocate_pitched, cuMemAllocPitch, 3020, cuMemAllocPitch_v2, 5)                             \
  X(allocate_async, cuMemAllocAsync, 11020, cuMemAllocAsync, 3)                                 \
  X(allocate_from_pool, cuMemAllocFromPoolAsync, 11020, cuMemAllocFromPoolAsync, 4)             \
  X(deallocate, cuMemFree, 3020, cuMemFree_v2, 1)                                               \
  X(deallocate_async, cuMemFreeAsync, 11020, cuMemFreeAsync, 2)                                 \
  X(get_memory_info, cuMemGetInfo, 3020, cuMemGetInfo_v2, 2)                                    \
  X(create_page, cuMemCreate, 10020, cuMemCreate, 4)                                            \
  X(create_array, cuArrayCreate, 3020, cuArrayCreate_v2, 2)                                     \
  X(create_3d_array, cuArray3DCreate, 3020, cuArray3DCreate_v2, 2)                              \
  X(create_mipmapped_array, cuMipmappedArrayCreate, 5000, cuMipmappedArrayCreate, 3)            \
  X(upload_graph, cuGraphUpload, 11010, cuGraphUpload, 2)                                       \
  X(launch_graph, cuGraphLaunch, 10000, cuGraphLaunch, 2)                                       \
  X(get_address_range, cuMemGetAddressRange, 3020, cuMemGetAddressRange_v2, 3)                  \
  X(get_pointer_attribute, cuPointerGetAttribute, 4000, cuPointerGetAttribute, 3)               \
  X(get_pointer_attributes, cuPointerGetAttributes, 7000, cuPointerGetAttributes, 4)            \
  X(set_pointer_attribute, cuPointerSetAttribute, 6000, cuPointerSetAttribute, 3)               \
  X(retain_page, cuMemRetainAllocationHandle, 11000, cuMemRetainAllocationHandle, 2)            \
  X(get_handle, cuIpcGetMemHandle, 4010, cuIpcGetMemHandle, 2)                                  \
  X(open_handle, cuIpcOpenMemHandle, 11000, cuIpcOpenMemHandle_v2, 3)                           \
  X(close_handle, cuIpcCloseMemHandle, 4010, cuIpcCloseMemHandle, 1)                            \
  X(create_pool, cuMemPoolCreate, 11020, cuMemPoolCreate, 2)                                    \
  X(destroy_pool, cuMemPoolDestroy, 11020, cuMemPoolDestroy, 1)                                 \
  X(get_pool_attribute, cuMemPoolGetAttribute, 11020, cuMemPoolGetAttribute, 3)                 \
  X(set_pool_attribute, cuMemPoolSetAttribute, 11020, cuMemPoolSetAttribute, 3)                 \
  X(set_pool_access, cuMemPoolSetAccess, 11020, cuMemPoolSetAccess, 3)                          \
  X(trim_pool, cuMemPoolTrimTo, 11020, cuMemPoolTrimTo, 2)                                      \
  X(enable_peer_access, cuCtxEnablePeerAccess, 4000, cuCtxEnablePeerAccess, 2)                  \
  X(reset_device, cuDevicePrimaryCtxReset, 11000, cuDevicePrimaryCtxReset_v2, 1)                \
  X(begin_capture, cuStreamBeginCapture, 10010, cuStreamBeginCapture_v2, 2)                     \
  X(begin_capture_to_graph, cuStreamBeginCaptureToGraph, 12030, cuStreamBeginCaptureToGraph, 6) \
  X(end_capture, cuStreamEndCapture, 10000, cuStreamEndCapture, 2)                              \
  X(destroy_stream, cuStreamDestroy, 4000, cuStreamDestroy_v2, 1)

// Other entry points with the signature of one above: older ones, and those to which a null stream
// is the per-thread default stream.
#define WEIR_PRELOAD_VARIANTS(X)                                                                  \
  X(open_handle, cuIpcOpenMemHandle, 4010, cuIpcOpenMemHandle, 3)                                 \
  X(reset_device, cuDevicePrimaryCtxReset, 7000, cuDevicePrimaryCtxReset, 1)                      \
  X(allocate_async, cuMemAllocAsync, 11020, cuMemAllocAsync_ptsz, 3)                              \
  X(allocate_from_pool, cuMemAllocFromPoolAsync, 11020, cuMemAllocFromPoolAsync_ptsz, 4)          \
  X(deallocate_async, cuMemFreeAsync, 11020, cuMemFreeAsync_ptsz, 2)                              \
  X(upload_graph, cuGraphUpload, 11010, cuGraphUpload_ptsz, 2)                                    \
  X(launch_graph, cuGraphLaunch, 10000, cuGraphLaunch_ptsz, 2)                                    \
  X(begin_capture, cuStreamBeginCapture, 10010, cuStreamBeginCapture_v2_ptsz, 2)                  \
  X(begin_capture_to_graph, cuStreamBeginCaptureToGraph, 12030, cuStreamBeginCaptureToGraph_ptsz, \
    6)                                                                                            \
  X(end_capture, cuStreamEndCapture, 10000, cuStreamEndCapture_ptsz, 2)

namespace weir::preload {

template <class... Arguments>
auto with_next(CUresult (*next)(Arguments...)) -> CUresult (*)(decltype(next), Arguments...);

/// An override takes `next`, the driver's own function, and then that function's arguments.
template <class Function>
using Override = decltype(with_next(Function{}));

struct Overrides {
#define WEIR_MEMBER(member, name, version, symbol, count) Override<PFN_##name##_v##version> member;
  WEIR_PRELOAD_CALLS(WEIR_MEMBER)
#undef WEIR_MEMBER
};

}  // namespace weir::preload

/// Null unless the library's WEIR_VERSION is `version`. It is not part of the C interface.
extern "C" [[gnu::visibility("default")]] const weir::preload::Overrides* weir_preload_overrides(
    int version);

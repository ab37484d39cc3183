// Driver calls that only the tests of plugins need.
#pragma once

#include <dlfcn.h>

#include "support/support.hpp"

/// A driver call that Cuda lacks. `flags` are those of cuGetProcAddress.
#define WEIR_CALL(name, version, flags) \
  reinterpret_cast<PFN_##name##_v##version>(::weir::test::look_up(#name, version, flags))

namespace weir::test {

inline void* driver_library() { return dlopen("libcuda.so.1", RTLD_NOW); }

/// Null if the driver is too old.
inline void* look_up(const char* name, int version, cuuint64_t flags) {
  void* address = nullptr;
  reinterpret_cast<PFN_cuGetProcAddress_v12000>(dlsym(driver_library(), "cuGetProcAddress_v2"))(
      name, &address, version, flags, nullptr);
  return address;
}

inline CUcontext make_green_context(CUgreenCtx* handle = nullptr) {
  const ContextScope primary;
  CUdevResource whole{};
  CUdevResource part{};
  unsigned parts = 1;
  CUdevResourceDesc description = nullptr;
  CUgreenCtx green = nullptr;
  CUcontext context = nullptr;
  check(WEIR_CALL(cuDeviceGetDevResource, 12040, 0)(0, &whole, CU_DEV_RESOURCE_TYPE_SM));
  check(WEIR_CALL(cuDevSmResourceSplitByCount, 12040, 0)(&part, &parts, &whole, nullptr, 0, 8));
  check(WEIR_CALL(cuDevResourceGenerateDesc, 12040, 0)(&description, &part, 1));
  check(WEIR_CALL(cuGreenCtxCreate, 12040, 0)(&green, description, 0, CU_GREEN_CTX_DEFAULT_STREAM));
  check(WEIR_CALL(cuCtxFromGreenCtx, 12040, 0)(&context, green));
  if (handle != nullptr) *handle = green;
  return context;
}

}  // namespace weir::test

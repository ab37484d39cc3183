#include "runtime/driver/driver.hpp"

#include <absl/strings/str_cat.h>
#include <dlfcn.h>
#include <pthread.h>

#include <cstdlib>
#include <memory>

#include <weir/runtime/error.hpp>

#include "runtime/support/process.hpp"

namespace weir::detail {
namespace {

constexpr const char* library_name = "libcuda.so.1";

PFN_cuGetProcAddress_v12000 lookup = nullptr;  // set once, before the driver counts as loaded

[[noreturn]] void refuse(const std::string& cause) {
  throw NotSupported{absl::StrCat("no usable CUDA driver: ", cause,
                                  ". GPU resources need an NVIDIA GPU and a driver for CUDA 12.2 "
                                  "or later; the `host` resource needs neither")};
}

std::string explain(const Driver& cuda, CUresult result) {
  const char* name = nullptr;
  const char* text = nullptr;
  cuda.get_error_name.unchecked(result, &name);
  cuda.get_error_string.unchecked(result, &text);
  if (name == nullptr || text == nullptr) return absl::StrCat("CUDA error ", result);
  return absl::StrCat(name, ": ", text);
}

template <class Function>
void find(Call<Function>& call, int version) {
  void* address = nullptr;
  // A missing symbol comes back as success with a null pointer.
  lookup(call.name, &address, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr);
  if (address == nullptr) refuse(absl::StrCat("it lacks ", call.name));
  call.function = reinterpret_cast<Function>(address);
}

PFN_cuGetProcAddress_v12000 lookup_in(void* library) {
  void* bypass = dlsym(library, preload_symbol);
  return reinterpret_cast<PFN_cuGetProcAddress_v12000>(
      bypass != nullptr ? bypass : dlsym(library, "cuGetProcAddress_v2"));
}

const Driver* open_driver(PFN_cuGetProcAddress_v12000 look_up, bool is_preloaded) {
  lookup = look_up;
  if (lookup == nullptr) refuse("it is older than CUDA 12.0");

  auto cuda = std::make_unique<Driver>();
  cuda->is_preloaded = is_preloaded;
  find(cuda->driver_get_version, 2020);
  cuda->driver_get_version.unchecked(&cuda->version);
  if (cuda->version < oldest_driver_version) {
    refuse(absl::StrCat("it is for CUDA ", cuda->version / 1000, ".", cuda->version % 1000 / 10));
  }
#define WEIR_FIND(member, name, version)             \
  static_assert((version) <= oldest_driver_version); \
  find(cuda->member, version);
  WEIR_DRIVER_CALLS(WEIR_FIND)
#undef WEIR_FIND

  CUresult result = cuda->init.unchecked(0U);
  if (result == CUDA_SUCCESS) result = cuda->device_get_count.unchecked(&cuda->device_count);
  if (result != CUDA_SUCCESS) refuse(absl::StrCat("cuInit failed with ", explain(*cuda, result)));
  // Registered after the driver's own handlers, so it runs before them.
  std::atexit([] { process_is_exiting = true; });
  pthread_atfork(nullptr, nullptr, [] { loaded_driver = nullptr; });
  return cuda.release();
}

}  // namespace

const Driver& load_driver() {
  // These come before the static's guard. A library's constructor may wait for that guard while it
  // holds the loader's lock.
  void* library = dlopen(library_name, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) refuse(dlerror());
  const auto look_up = lookup_in(library);
  const bool is_preloaded = dlsym(library, preload_symbol) != nullptr;
  // If opening throws, the next call tries again.
  static const Driver* const cuda = open_driver(look_up, is_preloaded);
  static const ForkGuard fork_guard;
  if (!fork_guard.is_this_process()) {
    throw NotSupported{
        "CUDA cannot be used in the child of a fork once the parent has used it. "
        "Start the child with exec or spawn"};
  }
  loaded_driver.store(cuda, std::memory_order_release);
  return *cuda;
}

void* find_optional_call(const char* name, int version) {
  const Driver& cuda = driver();
  void* address = nullptr;
  if (cuda.version >= version)
    lookup(name, &address, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr);
  return address;
}

bool driver_is_in_use() noexcept {
  if (loaded_driver.load() != nullptr) return true;
  void* library = dlopen(library_name, RTLD_NOW | RTLD_NOLOAD);
  if (library == nullptr) return false;
  void* address = nullptr;
  if (const auto look_up = lookup_in(library)) {
    look_up("cuDeviceGetCount", &address, 2000, CU_GET_PROC_ADDRESS_DEFAULT, nullptr);
  }
  const auto count = reinterpret_cast<PFN_cuDeviceGetCount_v2000>(address);
  int devices = 0;
  const bool initialised = count != nullptr && count(&devices) == CUDA_SUCCESS;
  dlclose(library);
  return initialised;
}

std::string explain(CUresult result) {
  const Driver* cuda = loaded_driver.load();
  return cuda != nullptr ? explain(*cuda, result) : absl::StrCat("CUDA error ", result);
}

}  // namespace weir::detail

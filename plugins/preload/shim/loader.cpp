// What LD_PRELOAD names. It exports nothing, and opens the shim outside the global scope. There the
// driver's functions would take the place of a library's own pointers of the same names.
#include <dlfcn.h>

#include <array>
#include <climits>
#include <cstdio>
#include <cstring>

namespace {

[[gnu::constructor]] void open_shim() {
  // A program that links the driver has loaded it by now, through LD_LIBRARY_PATH.
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  if (driver == nullptr) {
    Dl_info self{};
    dladdr(reinterpret_cast<void*>(&open_shim), &self);
    const int folder = static_cast<int>(std::strrchr(self.dli_fname, '/') - self.dli_fname);
    std::array<char, PATH_MAX> path{};
    std::snprintf(path.data(), path.size(), "%.*s/libcuda.so.1", folder, self.dli_fname);
    driver = dlopen(path.data(), RTLD_LAZY | RTLD_LOCAL);
  }
  if (driver == nullptr || dlsym(driver, "weir_preload_get_proc_address") == nullptr) {
    std::fputs(
        "weir: this process keeps CUDA's allocator, as it has found the driver before weir. Keep "
        "the first folder of LD_LIBRARY_PATH first, and link with no RPATH to the driver\n",
        stderr);
  }
  dlerror();
}

}  // namespace

// The library that `weir run --preload` has loaded first. Its soname is libcuda.so.1, so programs
// link to it and dlopen it in the driver's place. It depends on the driver under another name,
// which makes the loader find there every symbol that is not defined here.
//
// It is in every process that the command starts. So it needs only the C library, and loads libweir
// at the first call that it overrides.
#include <dlfcn.h>

#include <array>
#include <atomic>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <tuple>
#include <type_traits>

#include <weir/version.h>

#include "plugins/preload/calls.hpp"

namespace weir::preload {
namespace {

/// Racing threads each find the same value. A lock could deadlock with that of the loader.
template <class T>
T* once(std::atomic<T*>& known, auto find) {
  T* value = known.load(std::memory_order_acquire);
  if (value == nullptr) known.store(value = find(), std::memory_order_release);
  return value;
}

void* driver_symbol(const char* symbol) {
  static std::atomic<void*> driver;
  return dlsym(once(driver, [] { return dlopen(WEIR_DRIVER_ALIAS, RTLD_LAZY | RTLD_NOLOAD); }),
               symbol);
}

CUresult look_up_in_driver(const char* name, void** address, int version, cuuint64_t flags,
                           CUdriverProcAddressQueryResult* status) {
  static std::atomic<void*> known;
  void* look_up = once(known, [] { return driver_symbol("cuGetProcAddress_v2"); });
  if (look_up != nullptr)
    return reinterpret_cast<PFN_cuGetProcAddress_v12000>(look_up)(name, address, version, flags,
                                                                  status);
  std::fputs("weir: this library works only through `weir run --preload`\n", stderr);
  return CUDA_ERROR_STUB_LIBRARY;
}

const Overrides* overrides_in(void* library) {
  void* entry = library != nullptr ? dlsym(library, "weir_preload_overrides") : nullptr;
  if (entry == nullptr) return nullptr;
  return reinterpret_cast<decltype(&weir_preload_overrides)>(entry)(WEIR_VERSION);
}

const Overrides* load_overrides() {
  // A libweir that the program has loaded comes first, so that the two have one heap.
  static constexpr Overrides none{};
  if (void* loaded = dlopen(WEIR_LIBRARY, RTLD_NOW | RTLD_NOLOAD)) {
    if (const Overrides* found = overrides_in(loaded)) return found;
    // A second copy would bind to this one's functions.
    std::fputs(
        "weir: this process keeps CUDA's allocator, as it has loaded another release of libweir. "
        "Start it with the `weir` command of the release that it links\n",
        stderr);
    return &none;
  }
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&load_overrides), &self);
  std::array<char, PATH_MAX + sizeof "/../" WEIR_LIBRARY> path{};
  if (realpath(self.dli_fname, path.data()) != nullptr) {
    std::strcpy(std::strrchr(path.data(), '/'), "/../" WEIR_LIBRARY);
    if (const Overrides* found = overrides_in(dlopen(path.data(), RTLD_NOW))) return found;
  }
  const char* cause = dlerror();
  std::fprintf(stderr, "weir: this process keeps CUDA's allocator, as libweir did not load: %s\n",
               cause != nullptr ? cause : "it was moved or replaced");
  return &none;
}

const Overrides& overrides() {
  static std::atomic<const Overrides*> known;
  return *once(known, load_overrides);
}

/// One of the driver's entry points, and the function that stands in for it.
struct EntryPoint {
  [[nodiscard]] constexpr bool is_per_thread() const { return symbol.ends_with("_ptsz"); }

  /// Null if the driver is too old for it.
  void* in_driver() {
    return once(known, [this] {
      void* address = nullptr;
      look_up_in_driver(name, &address, version,
                        is_per_thread() ? CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM
                                        : CU_GET_PROC_ADDRESS_LEGACY_STREAM,
                        nullptr);
      return address;
    });
  }

  const char* name;
  int version;
  std::string_view symbol;
  std::atomic<void*> known{};
};

template <class Argument>
Argument with_explicit_stream(const EntryPoint& entry, Argument argument) {
  if constexpr (std::is_same_v<Argument, CUstream>) {
    if (argument == nullptr && entry.is_per_thread()) return CU_STREAM_PER_THREAD;
  }
  return argument;
}

template <class Function, class... Arguments>
CUresult call(EntryPoint& entry, CUresult (*override)(Function, Arguments...),
              Arguments... arguments) {
  const auto next = reinterpret_cast<Function>(entry.in_driver());
  if (next == nullptr) return CUDA_ERROR_NOT_SUPPORTED;
  if (override == nullptr) return next(arguments...);
  return override(next, with_explicit_stream(entry, arguments)...);
}

template <class Function, class... Arguments>
std::tuple<Arguments...> parameters_of(CUresult (*override)(Function, Arguments...));

}  // namespace

#define WEIR_EACH_1(M, member) M(member, 0)
#define WEIR_EACH_2(M, member) WEIR_EACH_1(M, member), M(member, 1)
#define WEIR_EACH_3(M, member) WEIR_EACH_2(M, member), M(member, 2)
#define WEIR_EACH_4(M, member) WEIR_EACH_3(M, member), M(member, 3)
#define WEIR_EACH_5(M, member) WEIR_EACH_4(M, member), M(member, 4)
#define WEIR_EACH_6(M, member) WEIR_EACH_5(M, member), M(member, 5)
#define WEIR_PARAMETER(member, index) \
  std::tuple_element_t<index, decltype(parameters_of(Overrides{}.member))> argument##index
#define WEIR_ARGUMENT(member, index) argument##index

// The symbols are named by labels, since cuda.h declares some of these names and renames others.
#define WEIR_DEFINE(member, name, version, symbol, count)                                      \
  static constinit EntryPoint entry_##symbol{#name, version, #symbol};                         \
  [[gnu::visibility("default")]] CUresult own_##symbol(                                        \
      WEIR_EACH_##count(WEIR_PARAMETER, member)) __asm__(#symbol);                             \
  CUresult own_##symbol(WEIR_EACH_##count(WEIR_PARAMETER, member)) {                           \
    return call(entry_##symbol, overrides().member, WEIR_EACH_##count(WEIR_ARGUMENT, member)); \
  }
WEIR_PRELOAD_CALLS(WEIR_DEFINE)
WEIR_PRELOAD_VARIANTS(WEIR_DEFINE)

[[gnu::visibility("default")]] CUresult look_up(
    const char* name, void** address, int version, cuuint64_t flags,
    CUdriverProcAddressQueryResult* status) __asm__("cuGetProcAddress_v2");
[[gnu::visibility("default")]] CUresult look_up_v1(const char* name, void** address, int version,
                                                   cuuint64_t flags) __asm__("cuGetProcAddress");
/// What libweir uses in place of cuGetProcAddress.
[[gnu::visibility("default")]] CUresult look_up_for_weir(
    const char* name, void** address, int version, cuuint64_t flags,
    CUdriverProcAddressQueryResult* status) __asm__("weir_preload_get_proc_address");

CUresult look_up(const char* name, void** address, int version, cuuint64_t flags,
                 CUdriverProcAddressQueryResult* status) {
  const CUresult result = look_up_in_driver(name, address, version, flags, status);
  if (result != CUDA_SUCCESS || *address == nullptr) return result;
  // The driver's answer is compared, and not only the name, so a later version of a call, which may
  // have another signature, is never replaced.
  const auto replace = [&](EntryPoint& entry, auto* own) {
    if (std::strcmp(name, entry.name) == 0 && *address == entry.in_driver())
      *address = reinterpret_cast<void*>(own);
  };
#define WEIR_REPLACE(member, name, version, symbol, count) replace(entry_##symbol, own_##symbol);
  WEIR_PRELOAD_CALLS(WEIR_REPLACE)
  WEIR_PRELOAD_VARIANTS(WEIR_REPLACE)
  // The runtime looks up everything else through the answer for cuGetProcAddress itself.
  static constinit EntryPoint itself{"cuGetProcAddress", 12000, "cuGetProcAddress_v2"};
  static constinit EntryPoint itself_v1{"cuGetProcAddress", 11030, "cuGetProcAddress"};
  replace(itself, look_up);
  replace(itself_v1, look_up_v1);
  return result;
}

CUresult look_up_v1(const char* name, void** address, int version, cuuint64_t flags) {
  const CUresult result = look_up(name, address, version, flags, nullptr);
  return result == CUDA_SUCCESS && *address == nullptr ? CUDA_ERROR_NOT_FOUND : result;
}

CUresult look_up_for_weir(const char* name, void** address, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult* status) {
  // A free must know of weir's own captures too.
  const bool is_watched = std::string_view{name}.starts_with("cuStream");
  return (is_watched ? look_up : look_up_in_driver)(name, address, version, flags, status);
}

/// Some programs ask for libcuda.so, which would be the driver itself. The folder that this library
/// is loaded from has a link of that name to it, and the loader remembers a name that it has found.
[[gnu::constructor]] static void answer_to_the_link_name() {
  // As a tail call, it would search the folders of this function's caller.
  if (dlopen("libcuda.so", RTLD_LAZY | RTLD_NOLOAD) == nullptr) dlerror();
}

}  // namespace weir::preload

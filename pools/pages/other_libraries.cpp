#include "pools/pages/other_libraries.hpp"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <dlfcn.h>
#include <link.h>

#include <atomic>
#include <cstdlib>
#include <limits>
#include <string>
#include <string_view>

#include <weir/runtime/error.hpp>

#include "runtime/support/report.hpp"

namespace weir::detail {
namespace {

std::atomic<bool> has_configured_ucx{false};

/// By the start of the file's name, since a wheel adds a hash to those of its libraries.
const char* path_of_loaded(std::string_view name) {
  struct Search {
    std::string_view name;
    const char* found = nullptr;
  } search{name};
  const auto visit = [](dl_phdr_info* library, std::size_t /*size*/, void* data) {
    Search& wanted = *static_cast<Search*>(data);
    const std::string_view path = library->dlpi_name;
    if (!path.substr(path.rfind('/') + 1).starts_with(wanted.name)) return 0;
    wanted.found = library->dlpi_name;
    return 1;
  };
  dl_iterate_phdr(visit, &search);
  return search.found;
}

bool means_off(const std::string& value) {
  const std::string word = absl::AsciiStrToLower(value);
  return word == "0" || word == "n" || word == "no" || word == "off";
}

struct WayOut {
  const char* memory = "blocks of several pages";
  const char* advice = "use stitch=false";
};

void insist_on(const char* variable, const char* value, WayOut way_out = {}) {
  const char* present = std::getenv(variable);
  const std::string before = present != nullptr ? present : "";
  setenv(variable, value, 1);
  if (before.empty() || before == value || (means_off(before) && means_off(value))) return;
  warn(absl::StrCat(variable, "=", before, " is not safe on ", way_out.memory, ", so it is now ",
                    value, ". Remove it, or ", way_out.advice));
}

void turn_off_ucx_caches(WayOut way_out = {}) {
  for (const char* cache : {"UCX_MEMTYPE_CACHE", "UCX_RCACHE_ENABLE", "UCX_GDR_COPY_RCACHE"})
    insist_on(cache, "n", way_out);
  // No release or build has all of these.
  setenv("UCX_WARN_UNUSED_ENV_VARS", "n", 0);
}

}  // namespace

std::optional<int> unconfigured_ucx() {
  if (has_configured_ucx || path_of_loaded("libuct_cuda") == nullptr) return {};
  const char* path = path_of_loaded("libucp");
  void* library = path != nullptr ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
  if (library == nullptr) return std::numeric_limits<int>::max();  // Only its lower layer is used.
  unsigned major = 0;
  unsigned minor = 0;
  unsigned patch = 0;
  using GetVersion = void(unsigned*, unsigned*, unsigned*);
  if (auto* get = reinterpret_cast<GetVersion*>(dlsym(library, "ucp_get_version")))
    get(&major, &minor, &patch);
  dlclose(library);
  return static_cast<int>(major * 100 + minor);
}

void configure_other_libraries() {
  static std::atomic<bool> is_done{false};
  if (is_done.exchange(true)) return;
  // A rank whose captured buffer spans two pages skips a step that the other ranks wait in.
  insist_on("NCCL_GRAPH_REGISTER", "0");
  if (unconfigured_ucx()) return;
  // This leaves out cuda_ipc, which exports one page, whatever the program makes of UCX_TLS. The
  // device of the other shared-memory transports is `memory`. With MNNVL, some releases count
  // cuda_ipc as a network instead.
  insist_on("UCX_SHM_DEVICES", "memory");
  insist_on("UCX_CUDA_IPC_ENABLE_MNNVL", "n");
  // Its "whole allocation" is one page.
  insist_on("UCX_CUDA_COPY_REG_WHOLE_ALLOC", "off");
  // Before 1.18 it does not see cuMemUnmap, so its caches would outlive a mapping.
  turn_off_ucx_caches();
  has_configured_ucx = true;
}

void configure_other_libraries_for_preload() {
  const WayOut way_out{"weir's heap", "leave out --preload"};
  // NCCL would find a registration by its address, after another block has taken that.
  insist_on("NCCL_GRAPH_REGISTER", "0", way_out);
  // UCX learns of a free by patching the driver's functions, which a heap's free does not call.
  turn_off_ucx_caches(way_out);
}

}  // namespace weir::detail

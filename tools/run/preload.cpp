#include "tools/run/preload.hpp"

#include <absl/strings/str_cat.h>
#include <dlfcn.h>
#include <link.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <string_view>

#include <weir/runtime/error.hpp>

#include "pools/pages/other_libraries.hpp"
#include "runtime/driver/driver.hpp"

namespace weir::tools {
namespace {

namespace fs = std::filesystem;

constexpr const char* loader_name = "libweir-loader.so";

Environment present_environment() {
  Environment all;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    const std::size_t equals = text.find('=');
    all.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  return all;
}

/// Empty if there is none to stand in for. The driver is loaded, but not initialised.
std::optional<fs::path> find_driver() {
  void* library = dlopen("libcuda.so.1", RTLD_LAZY);
  // With the shim's symbol, this command is itself under --preload, which its children inherit.
  if (library == nullptr || dlsym(library, detail::preload_symbol) != nullptr) return {};
  PFN_cuDriverGetVersion_v2020 get_version = nullptr;
  if (auto* look_up =
          reinterpret_cast<PFN_cuGetProcAddress_v12000>(dlsym(library, "cuGetProcAddress_v2"))) {
    look_up("cuDriverGetVersion", reinterpret_cast<void**>(&get_version), 2020, 0, nullptr);
  }
  link_map* loaded = nullptr;
  dlinfo(library, RTLD_DI_LINKMAP, &loaded);
  int version = 0;
  if (get_version != nullptr) get_version(&version);
  if (version >= detail::oldest_driver_version) return fs::absolute(loaded->l_name);
  std::cerr << "weir: nothing is preloaded, as " << loaded->l_name
            << " is no driver for CUDA 12.2 or later\n";
  return {};
}

fs::path find_shim() {
  const fs::path programs = fs::canonical("/proc/self/exe").parent_path();
  constexpr const char* name = "weir/libweir-preload.so";
  // The first is where an install has it, and the second a build or the Python package.
  for (const char* libraries : {WEIR_BIN_TO_LIB, "../lib"}) {
    if (const fs::path shim = programs / libraries / name; exists(shim)) return canonical(shim);
  }
  throw NotSupported{absl::StrCat("--preload needs ", (programs / "../lib" / name).string(),
                                  ", which is missing. Install weir again")};
}

/// The shim finds the driver through a link beside the name that it was loaded by. The folder
/// stays, since the command's children may outlive it, and later runs use it again.
fs::path link_together(const fs::path& shim, const fs::path& driver) {
  const std::size_t key = std::hash<std::string>{}(shim.string() + '\n' + driver.string());
  std::error_code error;
  const fs::path folder =
      fs::absolute(fs::temp_directory_path(error) /
                   absl::StrCat("weir-preload-", geteuid(), "-", absl::Hex{key}));
  const auto refuse = [&](const std::string& cause) {
    return Error{absl::StrCat("--preload cannot use ", folder.string(), ": ", cause,
                              ". Set TMPDIR to another folder")};
  };
  if (error) throw Error{"--preload needs a folder for temporary files. Set TMPDIR to one"};
  if (folder.native().find_first_of(" :$") != std::string::npos)
    throw refuse("LD_PRELOAD cannot have a space, a colon or a dollar sign");
  mkdir(folder.c_str(), 0755);
  struct stat status {};
  if (lstat(folder.c_str(), &status) != 0) throw refuse("it cannot be made");
  // Whoever can write there chooses the code that the command runs.
  if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid() || (status.st_mode & 022) != 0)
    throw refuse("it is not this user's alone");
  for (const auto& [name, target] : {std::pair{"libweir-driver.so", driver},
                                     {"libcuda.so", shim},
                                     {"libcuda.so.1", shim},
                                     {loader_name, shim.parent_path() / loader_name}}) {
    // Another rank may make the same link at the same time.
    fs::create_symlink(target, folder / name, error);
    if (fs::read_symlink(folder / name, error) != target) throw refuse("it cannot have links");
  }
  return folder;
}

void add_to_list(const char* variable, const std::string& before, const std::string& after) {
  const char* present = std::getenv(variable);
  std::string list = before;
  for (const std::string& part : {std::string{present != nullptr ? present : ""}, after})
    list += list.empty() || part.empty() ? part : ":" + part;
  setenv(variable, list.c_str(), 1);
}

/// Its default allocator maps its own pages, and keeps three quarters of the GPU.
void configure_jax() {
  setenv("XLA_PYTHON_CLIENT_ALLOCATOR", "cuda_async", 0);
  if (std::getenv("XLA_PYTHON_CLIENT_ALLOCATOR") == std::string_view{"cuda_async"})
    setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false", 0);
}

}  // namespace

Environment preload_in_children() {
  const std::optional<fs::path> driver = find_driver();
  if (!driver) return {};
  Environment before = present_environment();
  const fs::path folder = link_together(find_shim(), *driver);
  // The path serves programs that link the driver. The loader serves those that open it, also where
  // a script has changed the path.
  add_to_list("LD_LIBRARY_PATH", folder, "");
  add_to_list("LD_PRELOAD", "", folder / loader_name);
  // AddressSanitizer would refuse to start behind it, though it replaces nothing.
  add_to_list("ASAN_OPTIONS", "verify_asan_link_order=0", "");
  configure_jax();
  detail::configure_other_libraries_for_preload();

  Environment changed;
  for (const auto& [name, value] : present_environment()) {
    if (before[name] != value) changed[name] = before[name];
  }
  return changed;
}

void restore(const Environment& variables) {
  for (const auto& [name, value] : variables)
    value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str());
}

}  // namespace weir::tools

// The boundary between the shim and the overrides, where exceptions become the driver's codes.
#include "plugins/preload/overrides.hpp"

#include <atomic>
#include <new>

#include <weir/version.h>

#include "runtime/driver/driver.hpp"
#include "runtime/support/process.hpp"

namespace weir::preload {
namespace {

/// If not, the driver has the right error for every call.
bool driver_is_ready() {
  if (!detail::driver_is_in_use()) return false;
  static const detail::ForkGuard fork_guard;
  return fork_guard.is_this_process();
}

template <auto override, class Function, class... Arguments>
CUresult guarded(Function next, Arguments... arguments) noexcept {
  // A code cannot name the cause, so the first one is also reported. Programs retry in loops.
  static std::atomic<bool> has_reported{false};
  const auto fail = [](const std::exception& error, CUresult code) {
    if (!has_reported.exchange(true)) detail::report(error);
    return code;
  };
  try {
    return driver_is_ready() ? override(next, arguments...) : next(arguments...);
  } catch (const DriverError& error) {
    return static_cast<CUresult>(error.code());
  } catch (const std::bad_alloc&) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  } catch (const NotSupported& error) {
    return fail(error, CUDA_ERROR_NOT_SUPPORTED);
  } catch (const std::exception& error) {
    return fail(error, CUDA_ERROR_INVALID_VALUE);
  }
}

}  // namespace
}  // namespace weir::preload

const weir::preload::Overrides* weir_preload_overrides(int version) {
  using namespace weir::preload;
#define WEIR_GUARD(member, name, version, symbol, count) guarded<member>,
  static constexpr Overrides all{WEIR_PRELOAD_CALLS(WEIR_GUARD)};
#undef WEIR_GUARD
  return version == WEIR_VERSION ? &all : nullptr;
}

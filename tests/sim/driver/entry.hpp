// Turns the functions of the simulation into driver entry points.
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include <functional>
#include <initializer_list>
#include <memory>
#include <string_view>
#include <type_traits>

#include "sim/driver/base.hpp"

namespace weir::sim {

enum CallTraits : unsigned {
  plain = 0,
  before_init = 1,  ///< Works before cuInit.
  unsafe = 2,       ///< Kills open captures, unless the thread is in relaxed mode.
  infallible = 4,   ///< Not part of any_call.
};

struct Hook {
  std::function<void()> function;
  HostOrder setting;  ///< It comes before each run.
  HostOrder runs;     ///< They come before the removal, but not before one another.
};

/// What a test has set for one name, or for any_call.
struct Switches {
  std::size_t calls = 0;
  std::size_t calls_before_failure = 0;
  std::size_t failures_left = 0;
  CUresult failure = CUDA_SUCCESS;
  std::shared_ptr<Hook> hook;
};

struct Call {
  const char* name;
  int version;
  unsigned traits;
  void* address = nullptr;
  void* per_thread_address = nullptr;  ///< Its null stream is the per-thread default stream.
  Switches* switches = nullptr;
};

/// Throws std::invalid_argument for an unknown name.
Switches& switches_of(std::string_view name);
std::vector<Switches*> all_switches();

/// Takes the lock, applies the switches and the checks that all calls share, and runs `body`.
CUresult dispatch(const Call& call, CUresult (*body)(void*), void* arguments);

template <class Argument>
Argument per_thread_if_null(Argument argument) {
  if constexpr (std::is_same_v<Argument, CUstream>) {
    if (argument == nullptr) return CU_STREAM_PER_THREAD;
  }
  return argument;
}

template <class Signature, auto function, int version>
struct Entry;

template <class... Arguments, auto function, int version>
struct Entry<CUresult (*)(Arguments...), function, version> {
  static inline Call call{};

  static CUresult enter(Arguments... arguments) {
    auto body = [&] {
      if constexpr (std::is_void_v<decltype(function(arguments...))>) {
        function(arguments...);
        return CUDA_SUCCESS;
      } else {
        return function(arguments...);
      }
    };
    return dispatch(
        call, [](void* closure) { return (*static_cast<decltype(body)*>(closure))(); }, &body);
  }

  static CUresult enter_per_thread(Arguments... arguments) {
    return enter(per_thread_if_null(arguments)...);
  }

  static Call* describe(const char* name, unsigned traits) {
    call = {name, version, traits, reinterpret_cast<void*>(&enter)};
    call.per_thread_address = call.address;
    if constexpr ((std::is_same_v<Arguments, CUstream> || ...))
      call.per_thread_address = reinterpret_cast<void*>(&enter_per_thread);
    return &call;
  }
};

/// Makes calls known to cuGetProcAddress when the library loads.
struct Exports {
  Exports(std::initializer_list<Call*> calls);
};

}  // namespace weir::sim

/// `function` returns a CUresult or nothing, and may refuse(). It serves only one name.
#define WEIR_SIM_CALL(name, version, function, traits) \
  Entry<PFN_##name##_v##version, function, version>::describe(#name, traits)

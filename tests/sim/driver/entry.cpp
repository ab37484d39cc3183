#include "sim/driver/entry.hpp"

#include <map>
#include <new>
#include <stdexcept>

#include "sim/driver/capture.hpp"
#include "sim/driver/machine.hpp"
#include "sim/driver/scheduler.hpp"
#include "sim/driver/thread.hpp"

namespace weir::sim {
namespace {

struct Symbol {
  std::map<int, const Call*> versions;
  Switches switches;
};

struct Symbols {
  std::map<std::string_view, Symbol> named;
  Switches any;
};

void run_hook(const Switches& switches, Thread& thread) {
  const auto hook = switches.hook;  // The hook may replace itself.
  if (!hook) return;
  hook->setting.acquire();
  driver_lock().unlock();
  thread.unobserved = true;
  hook->function();
  thread.unobserved = false;
  driver_lock().lock();
  hook->runs.release();
}

CUresult count_call(Switches& switches) {
  ++switches.calls;
  if (switches.failures_left == 0) return CUDA_SUCCESS;
  if (switches.calls_before_failure > 0) {
    --switches.calls_before_failure;
    return CUDA_SUCCESS;
  }
  --switches.failures_left;
  return switches.failure;
}

CUresult apply_switches(const Call& call, Thread& thread) {
  run_hook(*call.switches, thread);
  const CUresult named = count_call(*call.switches);
  if ((call.traits & infallible) != 0) return named;
  run_hook(global<Symbols>().any, thread);
  const CUresult any = count_call(global<Symbols>().any);
  return named != CUDA_SUCCESS ? named : any;
}

CUresult run_checked(const Call& call, CUresult (*body)(void*), void* arguments) {
  try {
    if ((call.traits & before_init) == 0) {
      require(machine().initialized && !machine().forked, CUDA_ERROR_NOT_INITIALIZED);
    }
    if ((call.traits & unsafe) != 0) check_unsafe_call();
    return body(arguments);
  } catch (const Refusal& refusal) {
    return refusal.code;
  } catch (const std::bad_alloc&) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
}

/// cuda.core, and so Numba, starts only on a driver that has these. They are not simulated.
constexpr std::string_view refused_calls =
    " cuArray3DCreate cuArrayDestroy cuCtxFromGreenCtx cuDevResourceGenerateDesc "
    " cuGraphChildGraphNodeGetGraph cuGraphExecUpdate cuGraphInstantiateWithParams "
    " cuGraphNodeFindInClone cuGraphNodeSetParams cuGraphicsUnmapResources "
    " cuGraphicsUnregisterResource cuGreenCtxCreate cuGreenCtxDestroy cuGreenCtxStreamCreate "
    " cuIpcOpenEventHandle cuLibraryGetKernel cuLibraryLoadData cuLibraryLoadFromFile "
    " cuLibraryUnload cuLinkDestroy cuMemAllocHost cuMipmappedArrayCreate "
    " cuMipmappedArrayDestroy cuMipmappedArrayGetLevel cuSurfObjectCreate cuSurfObjectDestroy "
    " cuTexObjectCreate cuTexObjectDestroy ";

CUresult refuse_call() { return CUDA_ERROR_NOT_SUPPORTED; }

CUresult get_proc_address(const char* name, void** address, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult* status);

CUdriverProcAddressQueryResult find_symbol(std::string_view name, int version, bool is_per_thread,
                                           void*& address) {
  if (name == "cuGetProcAddress" && version >= 12000) {
    address = reinterpret_cast<void*>(&get_proc_address);
    return CU_GET_PROC_ADDRESS_SUCCESS;
  }
  const auto& named = global<Symbols>().named;
  const auto symbol = named.find(name);
  if (symbol == named.end()) {
    if (refused_calls.find(' ' + std::string{name} + ' ') == std::string_view::npos) {
      return CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    }
    address = reinterpret_cast<void*>(&refuse_call);
    return CU_GET_PROC_ADDRESS_SUCCESS;
  }
  const auto& versions = symbol->second.versions;
  const auto newer = versions.upper_bound(version);
  if (newer == versions.begin()) return CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
  const Call& call = *std::prev(newer)->second;
  address = is_per_thread ? call.per_thread_address : call.address;
  return CU_GET_PROC_ADDRESS_SUCCESS;
}

CUresult get_proc_address(const char* name, void** address, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult* status) {
  if (name == nullptr || address == nullptr) return CUDA_ERROR_INVALID_VALUE;
  *address = nullptr;
  const std::lock_guard lock{driver_lock()};
  if (version > machine().driver_version) return CUDA_ERROR_INVALID_VALUE;
  const bool is_per_thread = (flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM) != 0;
  put_optional(status, find_symbol(name, version, is_per_thread, *address));
  return CUDA_SUCCESS;
}

}  // namespace

Exports::Exports(std::initializer_list<Call*> calls) {
  for (Call* call : calls) {
    Symbol& symbol = global<Symbols>().named[call->name];
    symbol.versions[call->version] = call;
    call->switches = &symbol.switches;
  }
}

Switches& switches_of(std::string_view name) {
  auto& symbols = global<Symbols>();
  if (name == any_call) return symbols.any;
  const auto found = symbols.named.find(name);
  if (found == symbols.named.end()) {
    throw std::invalid_argument("the simulated driver has no call named " + std::string(name));
  }
  return found->second.switches;
}

std::vector<Switches*> all_switches() {
  std::vector<Switches*> all{&global<Symbols>().any};
  for (auto& [name, symbol] : global<Symbols>().named) all.push_back(&symbol.switches);
  return all;
}

CUresult dispatch(const Call& call, CUresult (*body)(void*), void* arguments) {
  Thread& thread = this_thread();
  const std::lock_guard lock{driver_lock()};
  CUresult result = thread.unobserved ? CUDA_SUCCESS : apply_switches(call, thread);
  thread.call = call.name;
  if (thread.in_callback) {
    report(Fault::in_callback, "called from a host function or a user object's destructor");
    return CUDA_ERROR_NOT_PERMITTED;
  }
  if (result == CUDA_SUCCESS) result = run_checked(call, body, arguments);
  run_deferred();
  return result;
}

}  // namespace weir::sim

// cuda.h renames this to cuGetProcAddress_v2.
extern "C" [[gnu::visibility("default")]] CUresult cuGetProcAddress(
    const char* name, void** address, int version, cuuint64_t flags,
    CUdriverProcAddressQueryResult* status) {
  return weir::sim::get_proc_address(name, address, version, flags, status);
}

// PyTorch looks this one up by its symbol.
extern "C" [[gnu::visibility("default")]] CUresult cuDevicePrimaryCtxGetState(CUdevice device,
                                                                              unsigned* flags,
                                                                              int* active) {
  void* address = nullptr;
  cuGetProcAddress("cuDevicePrimaryCtxGetState", &address, 7000, 0, nullptr);
  return reinterpret_cast<decltype(&cuDevicePrimaryCtxGetState)>(address)(device, flags, active);
}

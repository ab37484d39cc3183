#pragma once

#include <cuda.h>

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace weir::sim {

/// What is alive in the simulated driver, leaving out what the test helpers made for themselves.
struct Live {
  std::size_t streams = 0;
  std::size_t events = 0;
  std::size_t handles = 0;  ///< From cuMemCreate, and not yet released.
  std::size_t mappings = 0;
  std::size_t reservations = 0;
  std::size_t allocations = 0;  ///< Plain, pinned, registered, managed, pool and graph memory.
  std::size_t pools = 0;        ///< Not the default ones.
  std::size_t graphs = 0;
  std::size_t graph_execs = 0;
  std::size_t user_objects = 0;
  std::size_t device_bytes = 0;  ///< Physical, on all devices.
  std::size_t host_bytes = 0;    ///< Physical and pinned.

  bool operator==(const Live&) const = default;
};

enum class Fault {
  race,         ///< Two unordered accesses to the same physical bytes, at least one a write.
  in_use,       ///< Memory was unmapped under work that is not known to be complete.
  bad_access,   ///< Work touched an address that is unmapped, freed or not permitted.
  dead_handle,  ///< A handle was used after its end, or never existed.
  hang,         ///< A call that would never return on real hardware.
  in_callback,  ///< A host function or a user object's destructor called the driver.
};

struct Violation {
  Fault fault;
  std::string message;
};

/// Stands for every call, except those that cannot fail on a real driver: cuGetErrorName,
/// cuGetErrorString, cuCtxPopCurrent and cuThreadExchangeStreamCaptureMode.
inline constexpr std::string_view any_call = "*";

/// The switches of the simulated driver. Tests reach them with weir::test::sim().
///
/// Calls go by the names that cuGetProcAddress takes, such as "cuMemCreate". An unknown name throws
/// std::invalid_argument. Everything here is thread-safe, and nothing initialises the driver.
class Control {
 public:
  /// Calls made since the last reset(), failed ones included.
  virtual std::size_t calls(std::string_view name = any_call) = 0;
  /// Makes the `nth` call from now (1 is the next) do nothing and return `code`, `times` in a row.
  virtual void fail(std::string_view name, CUresult code, std::size_t nth = 1,
                    std::size_t times = 1) = 0;
  /// Whether a failure has yet to strike. A sweep over `nth` ends when one is left over.
  virtual bool failure_pending() = 0;
  virtual void clear_failures() = 0;
  /// Runs `hook` on the calling thread before each such call, with no lock held. The hook may block
  /// and may call the driver, unobserved. An empty function removes it.
  virtual void before(std::string_view name, std::function<void()> hook) = 0;
  /// While set, this thread's calls are not counted, failed or hooked, and what they make is left
  /// out of live(). Returns the previous setting.
  virtual bool set_unobserved(bool unobserved) = 0;

  virtual Live live() = 0;
  virtual bool initialized() = 0;
  virtual bool has_context(int device) = 0;

  virtual std::vector<Violation> take_violations() = 0;
  /// The simulation cannot see the CPU's loads and stores. This checks one against the GPU's work.
  virtual void check_host_access(const void* pointer, std::size_t bytes, bool write) = 0;

  virtual void set_device_memory(int device, std::size_t bytes) = 0;
  virtual void set_host_memory(std::size_t bytes) = 0;
  virtual void set_attribute(int device, CUdevice_attribute attribute, int value) = 0;
  /// How long a blocking call waits before it reports a hang.
  virtual void set_timeout_ms(int milliseconds) = 0;
  /// Acts as if a kernel had crashed: work is dropped, and the context answers `code` from now on.
  virtual void inject_fatal_fault(int device, CUresult code = CUDA_ERROR_ILLEGAL_ADDRESS) = 0;

  /// Undoes every setting above and zeroes the call counts. Live objects and violations stay.
  virtual void reset() = 0;

 protected:
  ~Control() = default;
};

}  // namespace weir::sim

/// Found with dlsym. The real driver lacks it.
extern "C" weir::sim::Control* weir_sim_control();

// Initialisation, and questions about devices.
#include <pthread.h>

#include <cstdio>

#include "sim/driver/context.hpp"
#include "sim/driver/entry.hpp"
#include "sim/driver/machine.hpp"

namespace weir::sim {
namespace {

// Holding the lock over a fork gives the child consistent state, which it then may not use.
[[maybe_unused]] const int fork_handlers =
    pthread_atfork([] { driver_lock().lock(); }, [] { driver_lock().unlock(); },
                   [] {
                     machine().forked = machine().initialized;
                     driver_lock().unlock();
                   });

void init(unsigned flags) {
  machine().init_called = true;
  require(flags == 0);
  require(!machine().forked, CUDA_ERROR_NOT_INITIALIZED);
  require(!machine().devices.empty(), CUDA_ERROR_NO_DEVICE);
  machine().initialized = true;
}

void get_version(int* version) { put(version, machine().driver_version); }

void get_count(int* count) { put(count, machine().devices.size()); }

void get_device(CUdevice* device, int ordinal) {
  device_at(ordinal);
  put(device, ordinal);
}

void get_name(char* name, int room, CUdevice device) {
  device_at(device);
  require(name != nullptr && room > 0);
  std::snprintf(name, room, "Simulated GPU %d", device);
}

void total_memory(std::size_t* bytes, CUdevice device) {
  put(bytes, device_at(device).memory.total);
}

int first_version_with(CUdevice_attribute attribute) {
  if (attribute >= CU_DEVICE_ATTRIBUTE_HOST_MEMORY_POOLS_SUPPORTED) return 13000;
  if (attribute >= CU_DEVICE_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) return 12090;
  return 0;
}

void get_device_attribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  const auto& attributes = device_at(device).attributes;
  require(attribute > 0 && attribute < CU_DEVICE_ATTRIBUTE_MAX);
  require(machine().driver_version >= first_version_with(attribute));
  const auto found = attributes.find(attribute);
  put(value, found == attributes.end() ? 0 : found->second);
}

void get_peer(int* can, CUdevice device, CUdevice peer) { put(can, can_access_peer(device, peer)); }

void get_memory_info(std::size_t* available, std::size_t* total) {
  const Capacity& memory = device_at(working_context().device).memory;
  put_optional(available, memory.available());
  put_optional(total, memory.total);
}

const Exports device_exports{
    WEIR_SIM_CALL(cuInit, 2000, init, before_init),
    WEIR_SIM_CALL(cuDriverGetVersion, 2020, get_version, before_init),
    WEIR_SIM_CALL(cuDeviceGetCount, 2000, get_count, plain),
    WEIR_SIM_CALL(cuDeviceGet, 2000, get_device, plain),
    WEIR_SIM_CALL(cuDeviceGetName, 2000, get_name, plain),
    WEIR_SIM_CALL(cuDeviceTotalMem, 3020, total_memory, plain),
    WEIR_SIM_CALL(cuDeviceGetAttribute, 2000, get_device_attribute, plain),
    WEIR_SIM_CALL(cuDeviceCanAccessPeer, 4000, get_peer, plain),
    WEIR_SIM_CALL(cuMemGetInfo, 3020, get_memory_info, plain),
};

}  // namespace
}  // namespace weir::sim

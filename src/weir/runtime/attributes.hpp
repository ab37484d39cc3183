#pragma once

namespace weir {

enum class MemoryKind {
  host,    ///< ordinary Linux memory
  pinned,  ///< host memory that GPUs address directly
  device,
  managed,
};

struct MemoryAttributes {
  MemoryKind kind = MemoryKind::host;
  /// The GPU that it is on or was made for, or -1.
  int device = -1;
  /// The host NUMA node that it is bound to, or -1.
  int numa_node = -1;
  bool host_accessible = false;
  bool device_accessible = false;
  bool managed = false;

  friend bool operator==(const MemoryAttributes&, const MemoryAttributes&) = default;
};

}  // namespace weir

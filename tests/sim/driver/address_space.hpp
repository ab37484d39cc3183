// The one address space of all devices: what lies at each address, and who may touch it.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "sim/driver/context.hpp"
#include "sim/driver/storage.hpp"

namespace weir::sim {

struct Page;
struct Pool;

using DeviceAccess = std::array<CUmemAccess_flags, max_devices>;

enum class Origin { device, pinned, registered, managed, mapping, pool, graph };

/// The hints given for managed memory.
struct Advice {
  bool read_mostly = false;
  CUmemLocation preferred{};
  CUmemLocation last_prefetch{};
  std::vector<int> accessed_by;
};

/// One allocation, or one mapping of a page.
struct Region {
  Origin origin;
  CUmemLocation location;
  std::size_t size;
  CUdeviceptr base = 0;
  std::uint64_t id = new_handle();
  std::shared_ptr<Storage> storage;
  std::optional<Addresses> addresses;
  std::optional<Charge> charge;
  std::shared_ptr<DeviceAccess>
      access;  ///< A pool shares its own. Null if all devices have access.
  CUmemAccess_flags host_access = CU_MEM_ACCESS_FLAGS_PROT_NONE;
  std::optional<Advice> advice;  ///< Set if and only if the memory is managed.
  Context* owner = nullptr;      ///< The context that takes it along in a reset.
  std::shared_ptr<Page> page;
  std::shared_ptr<Pool> pool;
  bool allocated = true;  ///< Pool and graph memory keeps its address after a free.
  bool counted = true;
  bool synchronizes_memops = false;
  Frontier uses;
};

using RegionPtr = std::shared_ptr<Region>;

inline auto& regions() { return global<std::map<CUdeviceptr, RegionPtr>>(); }
inline auto& reservations() { return global<std::map<CUdeviceptr, Addresses>>(); }

/// A region with no address yet.
RegionPtr describe_region(Origin origin, CUmemLocation location, std::size_t bytes);
/// Gives the region bytes and an address, and enters it in regions().
void place_region(const RegionPtr& region, bool host_accessible);
std::shared_ptr<DeviceAccess> access_for_only(int device);

/// These return null if nothing holds the address.
Region* region_at(CUdeviceptr address);
const Addresses* reservation_at(CUdeviceptr address);
bool overlaps_region(CUdeviceptr address, std::size_t bytes);
/// Whether the address is none of the driver's.
bool is_pageable(CUdeviceptr address);

enum class Access {
  write,
  copy_read,  ///< Copies reach another device's memory with no peer access.
  copy_write,
};

struct Piece {
  std::shared_ptr<Storage> storage;
  std::size_t offset;
  std::size_t size;
};

/// Checks and records an access by `op`, and returns the bytes. A bad access gets none.
std::vector<Piece> touch(const OpPtr& op, CUdeviceptr address, std::size_t bytes, Access access);
/// Allocating and freeing in stream order act like a write to the whole region.
void touch_whole(const Op& op, Region& region);
void check_host_access(CUdeviceptr address, std::size_t bytes, bool write);

}  // namespace weir::sim

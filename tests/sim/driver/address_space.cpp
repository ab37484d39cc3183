#include "sim/driver/address_space.hpp"

#include <algorithm>

#include "sim/driver/thread.hpp"

namespace weir::sim {
namespace {

std::string describe(const Op& op, bool write, CUdeviceptr address) {
  const std::string who =
      op.context != nullptr ? "stream " + std::to_string(op.stream_id) : "the host";
  return who + (write ? " writes " : " reads ") + hex(address);
}

bool permits(const Region& region, const Context& context, Access access) {
  if (!region.access) return true;
  const auto allows = [&](int device) {
    const CUmemAccess_flags granted = (*region.access)[device];
    return access == Access::copy_read ? granted != CU_MEM_ACCESS_FLAGS_PROT_NONE
                                       : granted == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
  };
  if (allows(context.device)) return true;
  if (!is_device(region.location)) return false;
  const int home = region.location.id;
  const bool through_peer = region.origin == Origin::device && context.peers[home];
  return (access != Access::write || through_peer) && allows(home);
}

void check_race(const Op& op, const Region& region, std::size_t offset, std::size_t bytes,
                bool write) {
  if (const auto earlier = region.storage->history.find_race(offset, offset + bytes, write, op)) {
    report(Fault::race, describe(op, write, region.base + offset) + " (" + std::to_string(bytes) +
                            " bytes) with no order after a " + (earlier->write ? "write" : "read") +
                            " by stream " + std::to_string(earlier->stream_id));
  }
}

const char* objection_to(const Region* region, const Context& context, Access access) {
  if (region == nullptr) return "is not mapped";
  if (!region->allocated) return "is not allocated";
  return permits(*region, context, access) ? nullptr : "its device has no such access to";
}

}  // namespace

RegionPtr describe_region(Origin origin, CUmemLocation location, std::size_t bytes) {
  RegionPtr region{new Region{origin, location, bytes}};
  region->counted = !this_thread().unobserved;
  return region;
}

void place_region(const RegionPtr& region, bool host_accessible) {
  if (!region->storage)
    region->storage = std::make_shared<Storage>(region->size, Storage::Kind::single);
  if (host_accessible) {
    region->base = address_of(region->storage->data());
    region->host_access = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
  } else {
    const std::size_t alignment = region->size < granularity ? 1 : granularity;
    region->base = region->addresses.emplace(region->size, alignment, false).base();
  }
  regions()[region->base] = region;
}

std::shared_ptr<DeviceAccess> access_for_only(int device) {
  auto access = std::make_shared<DeviceAccess>();
  (*access)[device] = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
  return access;
}

Region* region_at(CUdeviceptr address) {
  const auto next = regions().upper_bound(address);
  if (next == regions().begin()) return nullptr;
  Region& region = *std::prev(next)->second;
  return address - region.base < region.size ? &region : nullptr;
}

const Addresses* reservation_at(CUdeviceptr address) {
  const auto next = reservations().upper_bound(address);
  if (next == reservations().begin()) return nullptr;
  const Addresses& reservation = std::prev(next)->second;
  return address - reservation.base() < reservation.size() ? &reservation : nullptr;
}

bool overlaps_region(CUdeviceptr address, std::size_t bytes) {
  const auto next = regions().upper_bound(address);
  return region_at(address) != nullptr ||
         (next != regions().end() && next->first - address < bytes);
}

bool is_pageable(CUdeviceptr address) {
  return region_at(address) == nullptr && reservation_at(address) == nullptr;
}

std::vector<Piece> touch(const OpPtr& op, CUdeviceptr address, std::size_t bytes, Access access) {
  const bool write = access != Access::copy_read;
  if (access != Access::write && is_pageable(address) && is_process_memory(address, bytes)) {
    return {{std::make_shared<Storage>(to_pointer(address)), 0, bytes}};
  }
  std::vector<Piece> pieces;
  while (bytes > 0) {
    Region* region = region_at(address);
    if (const char* objection = objection_to(region, *op->context, access)) {
      report(Fault::bad_access, describe(*op, write, address) + ", which " + objection);
      return {};
    }
    const std::size_t offset = address - region->base;
    const std::size_t size = std::min(bytes, region->size - offset);
    check_race(*op, *region, offset, size, write);
    region->storage->history.record(offset, offset + size, write, *op);
    region->uses.add(op);
    pieces.push_back({region->storage, offset, size});
    address += size;
    bytes -= size;
  }
  return pieces;
}

void touch_whole(const Op& op, Region& region) {
  check_race(op, region, 0, region.size, true);
  region.storage->history.record(0, region.size, true, op);
}

void check_host_access(CUdeviceptr address, std::size_t bytes, bool write) {
  const Op host;  // It comes after what was observed, and nothing else.
  while (bytes > 0 && !is_pageable(address)) {
    const Region* region = region_at(address);
    const unsigned needed =
        write ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : CU_MEM_ACCESS_FLAGS_PROT_READ;
    if (region == nullptr || !region->allocated || region->host_access < needed) {
      report(Fault::bad_access,
             describe(host, write, address) + ", which it has no such access to");
      return;
    }
    const std::size_t offset = address - region->base;
    const std::size_t size = std::min(bytes, region->size - offset);
    check_race(host, *region, offset, size, write);
    address += size;
    bytes -= size;
  }
}

}  // namespace weir::sim

#pragma once

#include "sim/driver/machine.hpp"
#include "sim/driver/storage.hpp"

namespace weir::sim {

/// What cuMemCreate makes. It lives until its handle is released and its last mapping is gone.
struct Page {
  Page(const CUmemAllocationProp& properties, std::size_t bytes)
      : properties(properties),
        charge(properties.location, bytes),
        storage(std::make_shared<Storage>(bytes, Storage::Kind::shareable)) {}

  CUmemGenericAllocationHandle handle = new_handle();
  CUmemAllocationProp properties;
  Charge charge;
  std::shared_ptr<Storage> storage;
  std::size_t references = 0;
};

std::size_t live_handles();

}  // namespace weir::sim

#pragma once

#include "sim/driver/machine.hpp"
#include "sim/driver/storage.hpp"

namespace weir::sim {

/// What cuMemCreate makes. It lives until its handle is released and its last mapping is gone.
struct Page {
  Page(const CUmemAllocationProp& properties, std::size_t bytes)
      : properties(properties),
        size(bytes),
        charge(properties.location, bytes),
        storage(std::make_shared<Storage>(bytes, Storage::Kind::shareable)) {}
  /// An imported one, which its exporter is charged for.
  Page(const CUmemAllocationProp& properties, std::size_t bytes, std::shared_ptr<Storage> storage)
      : properties(properties),
        size(bytes),
        charge(properties.location),
        storage(std::move(storage)) {}

  CUmemGenericAllocationHandle handle = new_handle();
  CUmemAllocationProp properties;
  std::size_t size;
  Charge charge;
  std::shared_ptr<Storage> storage;
  std::size_t references = 0;
};

const std::shared_ptr<Page>& page_of(CUmemGenericAllocationHandle handle);
CUmemGenericAllocationHandle hand_out(const std::shared_ptr<Page>& page);
std::size_t live_handles();

}  // namespace weir::sim

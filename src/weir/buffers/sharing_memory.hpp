// Turns a block into files, and files into a mapping.
//
// The driver is asked what lies behind an address, so views, adaptors and a user's own resources
// need no part in it.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include <weir/buffers/sharing_socket.hpp>
#include <weir/pools/range.hpp>
#include <weir/runtime/device.hpp>
#include <weir/runtime/driver.hpp>

namespace weir::detail {

/// A message that grants memory, with its files.
struct Parcel {
  Message message;
  std::vector<OpenFile> files;
};

/// The pages or the pool behind a block. It holds nothing, so the block must stay live.
class SharedSource {
 public:
  /// Throws NotSupported if it cannot be shared.
  SharedSource(Range block, const MemoryAttributes& attributes);

  /// Without the exporter and the token.
  [[nodiscard]] const Descriptor& descriptor() const noexcept { return descriptor_; }
  /// Pages go a few at a time, so that a large block needs no more files than a small one.
  [[nodiscard]] std::size_t parcels() const noexcept;
  [[nodiscard]] Parcel open(std::size_t index) const;

 private:
  [[nodiscard]] OpenFile open_file(Address address) const;

  int device_;
  CUmemoryPool pool_ = nullptr;
  /// Whole pages, or the pool's block.
  std::vector<Range> parts_;
  Descriptor descriptor_;
};

/// The exporter's GPU as this process numbers it. For host memory, any will do if that is hidden.
Device find_exporters_gpu(const Descriptor& descriptor);

/// Maps the parcels that `next` gives, for `home` and `user`, and points at the block. The last
/// copy unmaps it.
std::shared_ptr<void> map_shared(const Descriptor& descriptor, Device home, Device user,
                                 const std::function<Parcel()>& next);

}  // namespace weir::detail

// Turns a block into parts, and parts into files.
//
// The driver is asked what lies behind an address, so views, adaptors and a user's own resources
// need no part in it.
#pragma once

#include <memory>
#include <vector>

#include "buffers/sharing/file_message.hpp"
#include "pools/pages/range.hpp"

namespace weir::detail {

/// The pages or the pool behind a block. It holds no memory, so the block must stay live.
/// Blocks that are shared at the same time have the same id for a page that they have in common.
class SharedSource {
 public:
  /// Throws NotSupported if it cannot be shared.
  SharedSource(Range block, const MemoryAttributes& attributes);

  /// Without the exporter and the token.
  [[nodiscard]] const Descriptor& descriptor() const noexcept { return descriptor_; }
  /// Whole pages, or the pool's block.
  [[nodiscard]] std::span<const Part> parts() const noexcept { return *parts_; }

 private:
  /// Ends the ids that no other block uses.
  struct Unregister {
    void operator()(const std::vector<Part>* parts) const noexcept;
    ForkGuard fork_guard;
  };

  std::unique_ptr<std::vector<Part>, Unregister> parts_{new std::vector<Part>, {}};
  Descriptor descriptor_;
};

/// Answers an importer's `claims`. From that moment, and while the channel lives, it is told of the
/// end of each page's id whose file this process has sent.
void accept_importer(const std::shared_ptr<Channel>& importer);

/// Whether this process is its exporter.
bool is_own_part(const Part& part);

/// Answers a request for at most Message::most_files parts, with their files or with an error.
/// `total` is the `value` of a `pages` message. Call it on a background thread.
void send_files(const Socket& peer, std::span<const Part> parts, std::uint64_t total = 0);

}  // namespace weir::detail

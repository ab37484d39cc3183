// The importer's hold on an exported block.
#pragma once

#include <memory>

#include "buffers/sharing/mapping.hpp"
#include "buffers/sharing/message.hpp"
#include "buffers/sharing/order.hpp"

namespace weir::detail {

/// The exporter keeps the block for as long as this lives. Ending one makes no driver call.
class Claim : public std::enable_shared_from_this<Claim> {
 public:
  Claim() = default;
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;
  virtual ~Claim() = default;

  /// Call it first, and once.
  virtual MappedParts map(const MemoryAttributes& memory, Device user) = 0;

  // These three throw if they find that the exporter's work will never finish.

  /// Whether the exporter's work was still running at its last word.
  [[nodiscard]] virtual bool is_pending() = 0;
  virtual void await_ready() = 0;
  /// Keeps `gate` and this claim until that work is over. A later failure is reported.
  virtual void open_when_ready(Gate gate) = 0;

  /// The importer's work is over. It neither blocks nor calls the driver.
  virtual void say_done() noexcept = 0;
};

/// All claims on one exporter share a connection and a thread, unless it speaks only version 1.
std::shared_ptr<Claim> claim_block(const Descriptor& descriptor);

/// Like map_parts(). The pages that it imports stay imported until their exporter withdraws them or
/// ends, so that mapping them again needs no export, which takes the driver several times as long.
MappedParts map_lasting_parts(const Descriptor& descriptor, std::span<const Part> parts,
                              const MemoryAttributes& memory, Device user);

/// Reports `news` unless it is `ready`, for the thread that is about to open an importer's gate.
/// The error comes before the stream goes on, unless the handler takes long: it may be waiting for
/// that very stream.
void report_before_opening(Message::Type news) noexcept;

}  // namespace weir::detail

#pragma once

#include <memory>
#include <optional>
#include <utility>

#include <weir/runtime/attributes.hpp>
#include <weir/runtime/export.hpp>
#include <weir/runtime/stream.hpp>

namespace weir::detail {

/// The device whose default streams a raw handle names for such memory; -1 for the current one.
inline int home_device(const std::optional<MemoryAttributes>& memory) noexcept {
  return memory && memory->kind == MemoryKind::device ? memory->device : -1;
}

/// no_stream in place of a Stream that a device reset has destroyed, since its work is over.
WEIR_API StreamRef unless_reset(StreamRef stream) noexcept;
/// Throws DriverError for such a Stream.
WEIR_API void require_alive(StreamRef stream);

/// A stream kept for later. It keeps a Stream alive, and pins down what a default stream means
/// now: which device's, and which thread's.
class WEIR_API HeldStream {
 public:
  HeldStream() noexcept = default;
  /// A raw default stream is that of `device`, or of the current device if that is negative.
  HeldStream(StreamRef stream, int device);
  /// For a stream that is not a default one. `owner` is null if it is raw.
  HeldStream(std::shared_ptr<const StreamState> owner, StreamRef stream) noexcept
      : stream_{stream}, owner_{std::move(owner)} {}

  [[nodiscard]] StreamRef get() const noexcept { return stream_; }
  /// A resource's fast path does not look for a device reset, so these two do. The first throws.
  [[nodiscard]] StreamRef for_allocation() const {
    require_alive(stream_);
    return stream_;
  }
  [[nodiscard]] StreamRef for_free() const noexcept { return unless_reset(stream_); }
  bool operator==(const HeldStream& other) const noexcept;

 private:
  StreamRef stream_ = no_stream;
  std::shared_ptr<const StreamState> owner_;
};

}  // namespace weir::detail

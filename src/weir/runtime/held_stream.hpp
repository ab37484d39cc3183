#pragma once

#include <memory>

#include <weir/runtime/export.hpp>
#include <weir/runtime/stream.hpp>

namespace weir::detail {

/// A stream kept for later. It keeps a Stream alive, and pins down what a default stream means
/// now: which device's, and which thread's.
class WEIR_API HeldStream {
 public:
  HeldStream() noexcept = default;
  /// A raw default stream is that of `device`, or of the current device if that is negative.
  HeldStream(StreamRef stream, int device);

  [[nodiscard]] StreamRef get() const noexcept { return stream_; }

 private:
  StreamRef stream_ = no_stream;
  std::shared_ptr<const StreamState> owner_;
};

}  // namespace weir::detail

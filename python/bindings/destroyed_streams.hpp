// CuPy's pool files freed memory under the stream's handle, and the driver may give that handle to
// any later stream. So a loop that makes a stream in each turn mostly reuses its memory. Here every
// later stream can have it, once the earlier stream's work is complete. The GIL guards all of it.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include <weir/resources/resource.hpp>
#include <weir/runtime/event.hpp>

namespace weir::python {

/// A stream that CuPy has made, and whose destruction weir therefore sees.
struct OwnStream {
  bool is_destroyed = false;
  /// How many streams CuPy had made by its destruction.
  std::uint64_t streams_made = 0;
  /// The heap's key for it, from its destruction on. 0 if its work could not be fenced then.
  std::uint64_t key = 0;
  /// Follows all its work. It is dropped once it is seen to be done.
  std::optional<Event> end;
  /// Whether it has freed memory which no stream has inherited yet.
  bool has_frees = false;
};

class DestroyedStreams {
 public:
  /// `resource` is a heap, or an adaptor over one.
  DestroyedStreams(const Resource& resource, Device device);

  /// These two are for every stream of every GPU.
  static void note_creation(CUstream handle);
  static void forget_creation(CUstream handle) noexcept;

  std::shared_ptr<OwnStream> watch(CUstream handle);
  /// The handle is still alive.
  void note_destruction(CUstream handle) noexcept;
  /// For a block whose stream is destroyed.
  void free(const std::shared_ptr<OwnStream>& stream, void* pointer);
  /// Gives `stream` the frees of the finished streams that were destroyed before it was made.
  void inherit(StreamRef stream);

 private:
  Resource resource_;
  Device device_;
  std::unordered_map<CUstream, std::shared_ptr<OwnStream>> alive_;
  /// Those that have frees.
  std::vector<std::shared_ptr<OwnStream>> destroyed_;
  /// A free names it in place of a destroyed stream. It gets no work.
  std::optional<Stream> substitute_;
  std::uint64_t substitute_key_ = 0;
};

}  // namespace weir::python

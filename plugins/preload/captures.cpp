#include "plugins/preload/captures.hpp"

#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <tuple>

#include "plugins/preload/contexts.hpp"
#include "plugins/preload/overrides.hpp"
#include "runtime/support/process.hpp"

namespace weir::preload {
namespace {

/// Each is announced to its GPU's primary context, which then makes no wait that would break it.
struct OpenCaptures {
  /// A per-thread stream's handle stands for another stream in each context and thread.
  using Key = std::tuple<CUstream, CUcontext, std::uint64_t>;

  static OpenCaptures& get() {
    static auto* const all = new OpenCaptures;
    return *all;
  }
  static Key key_of(CUstream stream) {
    if (stream != CU_STREAM_PER_THREAD) return {stream, nullptr, 0};
    return {stream, current_context(), detail::thread_serial()};
  }

  void add(CUstream stream, detail::Context& context) {
    const Key key = key_of(stream);
    const std::lock_guard lock{mutex};
    // A reset ends captures unseen.
    if (detail::Context* earlier = std::exchange(by_stream[key], &context))
      earlier->retract_capture();
    count = by_stream.size();
  }
  void remove(CUstream stream) {
    if (count == 0) return;
    const Key key = key_of(stream);
    const std::lock_guard lock{mutex};
    if (const auto ended = by_stream.extract(key)) ended.mapped()->retract_capture();
    count = by_stream.size();
  }

  std::atomic<std::size_t> count{0};
  std::mutex mutex;
  std::map<Key, detail::Context*> by_stream;
};

CUresult begin_announced(CUstream stream, auto begin) {
  const std::optional<int> device = device_of(context_of(stream));
  detail::Context* context = device ? active_primary_context(*device) : nullptr;
  if (context == nullptr) return begin();
  context->announce_capture();
  absl::Cleanup retract = [context] { context->retract_capture(); };
  const CUresult result = begin();
  if (result != CUDA_SUCCESS) return result;
  OpenCaptures::get().add(stream, *context);
  std::move(retract).Cancel();
  return result;
}

}  // namespace

bool has_open_capture() { return OpenCaptures::get().count != 0; }

bool has_open_capture(const detail::Context& context) {
  OpenCaptures& all = OpenCaptures::get();
  if (all.count == 0) return false;
  const std::lock_guard lock{all.mutex};
  return std::ranges::any_of(all.by_stream,
                             [&](const auto& entry) { return entry.second == &context; });
}

CUresult begin_capture(PFN_cuStreamBeginCapture_v10010 next, CUstream stream,
                       CUstreamCaptureMode mode) {
  return begin_announced(stream, [&] { return next(stream, mode); });
}

CUresult begin_capture_to_graph(PFN_cuStreamBeginCaptureToGraph_v12030 next, CUstream stream,
                                CUgraph graph, const CUgraphNode* dependencies,
                                const CUgraphEdgeData* edges, std::size_t count,
                                CUstreamCaptureMode mode) {
  return begin_announced(stream,
                         [&] { return next(stream, graph, dependencies, edges, count, mode); });
}

CUresult end_capture(PFN_cuStreamEndCapture_v10000 next, CUstream stream, CUgraph* graph) {
  const CUresult result = next(stream, graph);
  // Some failures end the capture, and others leave it open.
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  if (result != CUDA_SUCCESS) detail::driver().stream_is_capturing.unchecked(stream, &status);
  if (status == CU_STREAM_CAPTURE_STATUS_NONE) OpenCaptures::get().remove(stream);
  return result;
}

CUresult destroy_stream(PFN_cuStreamDestroy_v4000 next, CUstream stream) {
  // Afterwards, the handle could be that of another thread's new stream.
  OpenCaptures::get().remove(stream);
  return next(stream);
}

}  // namespace weir::preload

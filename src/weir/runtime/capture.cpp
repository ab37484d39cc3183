#include <weir/runtime/capture.hpp>

#include <absl/container/flat_hash_map.h>

#include <memory>

namespace weir::detail {
namespace {

class GraphFence final : public Fence {
 public:
  std::atomic<bool> gone{false};

 private:
  bool look() noexcept override { return gone; }
};

/// The fences of the graphs that are alive, so that a graph gets one user object.
struct LiveGraphs {
  SpinLock lock;
  absl::flat_hash_map<cuuint64_t, std::shared_ptr<GraphFence>> by_capture ABSL_GUARDED_BY(lock);
};

LiveGraphs& live_graphs() {
  static auto* const instance = new LiveGraphs;  // the driver may call back at exit
  return *instance;
}

struct Watch {
  cuuint64_t capture;
  std::shared_ptr<GraphFence> fence;
};

/// A user object's destructor, which may not call CUDA. So it only raises the flag.
void on_graph_gone(void* pointer) {
  const std::unique_ptr<Watch> watch{static_cast<Watch*>(pointer)};
  LiveGraphs& graphs = live_graphs();
  const Locked locked{graphs.lock};
  const auto found = graphs.by_capture.find(watch->capture);
  if (found != graphs.by_capture.end() && found->second == watch->fence) {
    graphs.by_capture.erase(found);
  }
  watch->fence->gone = true;
}

}  // namespace

std::optional<Capture> Capture::on(CUstream stream) {
  Capture capture;
  CUstreamCaptureStatus status{};
  driver().stream_get_capture_info(stream, &status, &capture.id, &capture.graph, nullptr, nullptr);
  if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return {};
  return capture;
}

FencePtr Capture::graph_fence() const {
  LiveGraphs& graphs = live_graphs();
  {
    const Locked locked{graphs.lock};
    const auto found = graphs.by_capture.find(id);
    if (found != graphs.by_capture.end()) return found->second;
  }
  const Driver& cuda = driver();
  auto fence = std::make_shared<GraphFence>();
  auto watch = std::make_unique<Watch>(Watch{id, fence});
  CUuserObject object = nullptr;
  cuda.user_object_create(&object, watch.get(), on_graph_gone, 1U,
                          unsigned{CU_USER_OBJECT_NO_DESTRUCTOR_SYNC});
  static_cast<void>(watch.release());
  const CUresult result = cuda.graph_retain_user_object.unchecked(
      graph, object, 1U, unsigned{CU_GRAPH_USER_OBJECT_MOVE});
  if (result != CUDA_SUCCESS) cuda.user_object_release.unchecked(object, 1U);
  cuda.graph_retain_user_object.check(result);

  const Locked locked{graphs.lock};
  if (fence->gone) return fence;
  return graphs.by_capture.try_emplace(id, fence).first->second;
}

}  // namespace weir::detail

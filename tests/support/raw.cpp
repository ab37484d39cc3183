#include "support/raw.hpp"

#include <utility>

#include "support/scopes.hpp"

namespace weir::test {

RawStream::RawStream(int device, unsigned flags) {
  const Unobserved unobserved;
  const ContextScope context{device};
  check(cuda().stream_create(&stream_, flags));
}

void RawStream::destroy() {
  const Unobserved unobserved;
  if (stream_ != nullptr) cuda().stream_destroy(std::exchange(stream_, nullptr));
}

void synchronize(CUstream stream) {
  const HelperScope scope{stream};
  check(cuda().stream_synchronize(stream));
}

bool is_idle(CUstream stream) {
  const HelperScope scope{stream};
  const CUresult result = cuda().stream_query(stream);
  if (result != CUDA_ERROR_NOT_READY) check(result);
  return result == CUDA_SUCCESS;
}

void order_after(CUstream waiter, CUstream stream) {
  const HelperScope scope{stream};
  CUevent event = nullptr;
  check(cuda().event_create(&event, CU_EVENT_DISABLE_TIMING));
  check(cuda().event_record(event, stream));
  check(cuda().stream_wait_event(waiter, event, 0));
  check(cuda().event_destroy(event));
}

RawCapture::RawCapture(CUstream stream, CUstreamCaptureMode mode) : stream_(stream) {
  const HelperScope scope{stream};
  context_ = current_context();
  check(cuda().stream_begin_capture(stream, mode));
}

RawCapture::~RawCapture() {
  const Unobserved unobserved;
  if (open_) static_cast<void>(end());
  if (graph_ != nullptr) cuda().graph_destroy(graph_);
}

CUresult RawCapture::end() {
  const Unobserved unobserved;
  const ContextScope context{context_};
  open_ = false;
  CUgraph graph = nullptr;
  const CUresult result = cuda().stream_end_capture(stream_, &graph);
  if (result == CUDA_SUCCESS) graph_ = graph;
  return result;
}

RawExec::RawExec(CUgraph graph, unsigned long long flags) {
  const HelperScope scope{nullptr};
  check(cuda().graph_instantiate(&exec_, graph, flags));
}

RawExec::~RawExec() {
  const Unobserved unobserved;
  const RelaxedScope relaxed;
  cuda().graph_exec_destroy(exec_);
}

void RawExec::launch(CUstream stream) const {
  const HelperScope scope{stream};
  check(cuda().graph_launch(exec_, stream));
}

}  // namespace weir::test

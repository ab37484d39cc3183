#include "runtime/driver/context.hpp"

#include <memory>
#include <mutex>

#include <weir/runtime/error.hpp>

namespace weir::detail {
namespace {

std::atomic<Context*>& present_context(int device) {
  static auto* const table =
      new std::vector<std::atomic<Context*>>(static_cast<std::size_t>(driver().device_count));
  return table->at(static_cast<std::size_t>(device));
}

/// Throws unless `stream`, which is not of the primary context itself, is of a green one.
void require_green(CUstream stream, CUcontext primary) {
  static const auto get_contexts = WEIR_OPTIONAL_CALL(cuStreamGetCtx, 12050);
  CUcontext parent = nullptr;
  CUgreenCtx green = nullptr;
  if (get_contexts.function != nullptr) get_contexts(stream, &parent, &green);
  if (green != nullptr && parent == primary) return;
  throw NotSupported{
      "the stream is not in its device's primary context or a green context, which are the only "
      "ones weir works in. A default stream is that of the current context. Use a stream from the "
      "runtime API, or a weir::Stream"};
}

}  // namespace

Context::Context(int device) : device_{device} {
  const RelaxedCapture relaxed;
  driver().primary_ctx_retain(&handle_, device);
  driver().ctx_get_id(handle_, &id_);
}

Context& Context::of(int device) {
  std::atomic<Context*>& slot = present_context(device);
  Context* known = slot.load(std::memory_order_acquire);
  if (known != nullptr && !known->was_reset()) return *known;
  std::unique_ptr<Context> made{new Context{device}};
  made->previous_life_ = known;
  return slot.compare_exchange_strong(known, made.get()) ? *made.release() : *known;
}

Context& Context::of(CUstream stream) {
  CUcontext handle = nullptr;
  driver().stream_get_ctx(stream, &handle);
  CUdevice device = 0;
  {
    const ContextScope scope{handle};
    driver().ctx_get_device(&device);
  }
  Context& primary = of(device);
  if (primary.handle_ != handle) require_green(stream, primary.handle_);
  return primary;
}

GreenContext Context::current_green() const {
  const Driver& cuda = driver();
  CUcontext current = nullptr;
  cuda.ctx_get_current(&current);
  if (current == handle_ || current == nullptr) return {};
  CUdevice device = 0;
  if (cuda.ctx_get_device.unchecked(&device) != CUDA_SUCCESS || device != device_) return {};
  require_green(CU_STREAM_LEGACY, handle_);
  unsigned long long id = 0;
  cuda.ctx_get_id(current, &id);
  return {current, id};
}

std::uint64_t Context::last_serial(int device) noexcept {
  const Context* known = present_context(device).load(std::memory_order_acquire);
  return known != nullptr ? known->id_ : 0;
}

void Context::require_alive() const {
  if (was_reset()) driver().ctx_get_id.check(CUDA_ERROR_CONTEXT_IS_DESTROYED);
}

CUevent Context::take_event() {
  CUevent event = nullptr;
  {
    const Locked locked{lock_};
    if (!events_.empty()) {
      event = events_.back();
      events_.pop_back();
      return event;
    }
  }
  const ContextScope scope{*this};
  driver().event_create(&event, unsigned{CU_EVENT_DISABLE_TIMING});
  return event;
}

void Context::give_event(CUevent event) noexcept {
  try {
    const Locked locked{lock_};
    events_.push_back(event);
  } catch (const std::bad_alloc&) {  // Losing one event does no harm.
  }
}

CUstream Context::legacy_follower() {
  CUstream known = follower_.load();
  if (known != nullptr) return known;
  const ContextScope scope{*this};
  CUstream made = nullptr;
  driver().stream_create(&made, unsigned{CU_STREAM_DEFAULT}, 0);
  if (follower_.compare_exchange_strong(known, made)) return made;
  driver().stream_destroy.unchecked(made);
  return known;
}

void Context::synchronize() {
  if (was_reset()) return;
  const std::uint64_t ticket = ++drains_started_;
  const ContextScope scope{*this};
  const TimeSpent::Stopwatch stopwatch{time_waiting};
  driver().ctx_synchronize();
  std::uint64_t finished = drains_finished_;
  while (finished < ticket && !drains_finished_.compare_exchange_weak(finished, ticket)) {
  }
}

bool Context::synchronize_unless_capturing() {
  if (was_reset()) return true;
  const std::shared_lock waiting{waiting_};
  if (captures_ != 0) return false;
  const ContextScope scope{*this};
  CUstreamCaptureStatus status{};
  if (driver().stream_is_capturing.unchecked(CU_STREAM_LEGACY, &status) ==
      CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) {
    return false;
  }
  synchronize();
  return true;
}

void Context::announce_capture() {
  // Counted first, or the overlapping waits of several threads could keep the lock for ever.
  ++captures_;
  const std::unique_lock no_wait{waiting_};
}

RelaxedCapture::~RelaxedCapture() {
  reporting([this] { cuda_.exchange_capture_mode.with_second_try(&mode_); });
}

ContextScope::ContextScope(CUcontext context) {
  CUcontext current = nullptr;
  cuda_.ctx_get_current(&current);
  if (current == context) return;
  cuda_.ctx_push(context);
  pushed_ = true;
}

ContextScope::~ContextScope() {
  CUcontext popped = nullptr;
  if (pushed_) reporting([&] { cuda_.ctx_pop.with_second_try(&popped); });
}

}  // namespace weir::detail

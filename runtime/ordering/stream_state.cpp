#include "runtime/ordering/stream_state.hpp"

#include <vector>

#include <weir/runtime/error.hpp>
#include <weir/runtime/held_stream.hpp>

namespace weir::detail {

StreamState::StreamState(Context& context, CUstream stream, std::uint64_t green_id)
    : handle{stream}, first_context{context}, device{context.device()}, green{green_id} {
  static std::atomic<std::uint64_t> serial{0};
  if (stream == CU_STREAM_PER_THREAD || green != 0) return;
  key = make_key(KeyKind::declared, serial++);
  timeline = std::make_shared<Timeline>(context, stream);
}

StreamState::~StreamState() {
  if (is_default_stream(handle) || !fork_guard.may_clean_up()) return;
  reporting([&] {
    if (timeline.use_count() > 1) timeline->close();  // Some heap may still want a fence.
    if (owned && !first_context.was_reset()) driver().stream_destroy(handle);
  });
}

const StreamState& StreamState::legacy(int device) {
  using Slot = std::atomic<const std::shared_ptr<const StreamState>*>;
  static auto* const table = new std::vector<Slot>(static_cast<std::size_t>(driver().device_count));
  Slot& slot = table->at(static_cast<std::size_t>(device));
  const auto* known = slot.load(std::memory_order_acquire);
  if (known != nullptr) return **known;
  auto made = std::make_unique<const std::shared_ptr<const StreamState>>(
      std::make_shared<StreamState>(Context::of(device), CU_STREAM_LEGACY));
  return slot.compare_exchange_strong(known, made.get()) ? **made.release() : **known;
}

std::shared_ptr<const StreamState> StreamState::null_stream(int device) {
  const StreamState& primary = legacy(device);
  const GreenContext green = primary.first_context.current_green();
  if (!green) return {std::shared_ptr<void>{}, &primary};  // It needs no owner.
  return std::make_shared<StreamState>(primary.context(), CU_STREAM_LEGACY, green.id);
}

std::shared_ptr<const StreamState> StreamState::of_this_thread(int device) {
  Context& context = Context::of(device);
  if (context.current_green()) refuse_per_thread_stream();
  auto state = std::make_shared<StreamState>(context, CU_STREAM_PER_THREAD);
  state->thread = thread_serial();
  return state;
}

void refuse_per_thread_stream() {
  throw NotSupported{"a green context has no per-thread default stream. Use another stream"};
}

Context& StreamState::context() const {
  return is_default_stream(handle) ? Context::of(device.ordinal()) : first_context;
}

HeldStream::HeldStream(StreamRef stream, int device) : stream_{stream} {
  const StreamState* state = StreamState::behind(stream);
  if (is_default_stream(stream.handle())) {
    if (state != nullptr) device = state->device.ordinal();
    if (device < 0) device = Device::current().ordinal();
    if (stream.handle() == CU_STREAM_PER_THREAD) {
      owner_ = StreamState::of_this_thread(device);
    } else if (state == nullptr) {
      owner_ = StreamState::null_stream(device);
    } else if (state->green != 0) {
      owner_ = state->shared_from_this();
    }
    if (owner_) stream_ = owner_->ref();
  } else if (state != nullptr) {
    owner_ = state->shared_from_this();
  }
  stream_ = DeviceFence::mark(stream_, DeviceFence::is_needed(stream));
}

void require_alive(StreamRef stream) { StreamState::require_alive(stream); }

StreamRef unless_reset(StreamRef stream) noexcept { return StreamState::unless_reset(stream); }

bool HeldStream::operator==(const HeldStream& other) const noexcept {
  if (stream_.handle() != other.stream_.handle()) return false;
  const StreamState* one = StreamState::behind(stream_);
  const StreamState* two = StreamState::behind(other.stream_);
  if (!is_default_stream(stream_.handle())) return one == two;
  return one->thread == two->thread && one->green == two->green && one->device == two->device;
}

}  // namespace weir::detail

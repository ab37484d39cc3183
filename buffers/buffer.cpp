#include <weir/buffers/buffer.hpp>

#include <absl/container/inlined_vector.h>

#include <algorithm>
#include <utility>

#include <weir/runtime/error.hpp>

#include "runtime/driver/pointer_query.hpp"
#include "runtime/ordering/stream_state.hpp"

namespace weir {

using detail::StreamState;

inline detail::HeldStream Buffer::hold(StreamRef stream) const {
  if (detail::is_default_stream(stream.handle()))
    return {stream, resource_ ? detail::home_device(resource_->attributes()) : -1};
  const StreamState* state = StreamState::behind(stream);
  return {state != nullptr ? state->shared_from_this() : nullptr, stream};
}

Buffer::Buffer(const Resource& resource, std::size_t bytes, StreamRef stream, std::size_t alignment)
    : size_{bytes}, open_{true}, resource_{resource.lease()}, stream_{hold(stream)} {
  StreamState::require_alive(stream_.get());
  pointer_ = resource.allocate(bytes, stream_.get(), alignment);
}

Buffer Buffer::adopt(const Resource& resource, void* pointer, std::size_t bytes, StreamRef stream) {
  Buffer buffer = borrow(pointer, bytes);
  buffer.stream_ = detail::HeldStream{stream, detail::home_device(resource.attributes())};
  buffer.resource_ = resource.lease();
  return buffer;
}

Buffer Buffer::borrow(void* pointer, std::size_t bytes, std::shared_ptr<const void> owner) {
  detail::require_memory(pointer, bytes);
  Buffer buffer;
  buffer.pointer_ = pointer;
  buffer.size_ = bytes;
  buffer.open_ = true;
  buffer.owner_ = std::move(owner);
  return buffer;
}

Buffer::Buffer(Buffer&& other) noexcept { swap(other); }

Buffer& Buffer::operator=(Buffer&& other) noexcept {
  Buffer taken{std::move(other)};
  swap(taken);
  return *this;
}

void Buffer::swap(Buffer& other) noexcept {
  std::swap(pointer_, other.pointer_);
  std::swap(size_, other.size_);
  std::swap(open_, other.open_);
  resource_.swap(other.resource_);
  owner_.swap(other.owner_);
  std::swap(stream_, other.stream_);
  other_streams_.swap(other.other_streams_);
  std::swap(attributes_, other.attributes_);
}

void Buffer::set_stream(StreamRef stream) {
  require_open();
  stream_ = hold(stream);
}

void Buffer::use_on(StreamRef stream) {
  require_open();
  detail::HeldStream held = hold(stream);
  if (stream && std::ranges::count(other_streams_, held) == 0)
    other_streams_.push_back(std::move(held));
}

void Buffer::close() noexcept { close(stream_.get()); }

[[gnu::noinline]] void Buffer::free_after_others(StreamRef stream) noexcept {
  detail::reporting([&] {
    absl::InlinedVector<StreamRef, 4> others;
    for (const detail::HeldStream& other : other_streams_) others.push_back(other.for_free());
    resource_->deallocate_after(pointer_, size_, detail::unless_reset(stream), others);
  });
}

inline void Buffer::free(StreamRef stream) noexcept {
  if (!resource_ || pointer_ == nullptr) return;
  if (!other_streams_.empty()) return free_after_others(stream);
  resource_->deallocate(pointer_, size_, StreamState::unless_reset(stream));
}

Buffer::~Buffer() {
  free(stream_.get());
  // Their destructors may use the streams.
  resource_.reset();
  owner_.reset();
}

void Buffer::close(StreamRef stream) noexcept {
  if (!open_) return;
  free(stream);
  pointer_ = nullptr;
  size_ = 0;
  open_ = false;
  resource_.reset();
  owner_.reset();
  stream_ = {};
  other_streams_.clear();
  attributes_ = {};
}

MemoryAttributes Buffer::query() const {
  require_open();
  const auto known = resource_ ? resource_->attributes() : std::nullopt;
  return known ? *known : detail::query_pointer(pointer_);
}

void Buffer::throw_closed() {
  throw InvalidArgument{"the Buffer was closed or moved from, and has no memory any more"};
}

}  // namespace weir

#include "destroyed_streams.hpp"

#include <exception>
#include <utility>

#include <weir/runtime/held_stream.hpp>

#include "plugins/frameworks/framework.hpp"

namespace weir::python {

namespace {

using detail::DeviceFence;

std::uint64_t streams_made = 0;
/// The number of each live stream, from 1. It is never destroyed, since streams can outlive it.
auto& stream_numbers() {
  static auto* const numbers = new std::unordered_map<CUstream, std::uint64_t>;
  return *numbers;
}

}  // namespace

void DestroyedStreams::note_creation(CUstream handle) { stream_numbers()[handle] = ++streams_made; }
void DestroyedStreams::forget_creation(CUstream handle) noexcept { stream_numbers().erase(handle); }

DestroyedStreams::DestroyedStreams(const Resource& resource, Device device)
    : resource_{resource}, device_{device} {}

std::shared_ptr<OwnStream> DestroyedStreams::watch(CUstream handle) {
  if (const auto found = alive_.find(handle); found != alive_.end()) return found->second;
  // It is made here, since a free cannot fail.
  if (!substitute_ || !detail::unless_reset(*substitute_)) {
    destroyed_.clear();  // A device reset has ended their events too.
    const Stream made{device_};
    substitute_key_ = detail::key_of(DeviceFence::mark(made), device_.ordinal());
    substitute_ = made;
  }
  return alive_.emplace(handle, std::make_shared<OwnStream>()).first->second;
}

void DestroyedStreams::note_destruction(CUstream handle) noexcept {
  const auto entry = alive_.extract(handle);
  if (!entry) return;
  OwnStream& stream = *entry.mapped();
  stream.is_destroyed = true;
  stream.streams_made = streams_made;
  try {
    if (!detail::unless_reset(*substitute_) || Stream::borrow(handle).is_capturing()) return;
    stream.end.emplace(device_).record(handle);
    stream.key = detail::key_of(DeviceFence::mark(handle), device_.ordinal());
    destroyed_.push_back(entry.mapped());
    stream.has_frees = true;
  } catch (const std::exception&) {  // Its memory comes back with the next wait for the device.
  }
}

void DestroyedStreams::free(const std::shared_ptr<OwnStream>& stream, void* pointer) {
  resource_.deallocate(pointer, detail::unless_reset(DeviceFence::mark(*substitute_)));
  detail::pass_on_frees(resource_, substitute_key_, stream->key);
  if (stream->key == 0 || stream->has_frees) return;
  destroyed_.push_back(stream);
  stream->has_frees = true;
}

void DestroyedStreams::inherit(StreamRef stream) {
  const auto number = stream_numbers().find(stream.handle());
  if (destroyed_.empty() || number == stream_numbers().end()) return;
  if (Stream::borrow(stream).is_capturing()) return;
  const std::uint64_t key = detail::key_of(stream, device_.ordinal());
  // From the end, so that nothing is half moved if a query throws.
  for (std::size_t i = destroyed_.size(); i-- != 0;) {
    OwnStream& each = *destroyed_[i];
    if (number->second <= each.streams_made || (each.end && !each.end->is_done())) continue;
    each.end.reset();
    each.has_frees = false;
    detail::pass_on_frees(resource_, each.key, key);
    destroyed_[i].swap(destroyed_.back());
    destroyed_.pop_back();
  }
}

}  // namespace weir::python

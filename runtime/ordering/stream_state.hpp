#pragma once

#include <cstdint>
#include <memory>

#include <weir/runtime/stream.hpp>

#include "runtime/ordering/timeline.hpp"
#include "runtime/support/process.hpp"

namespace weir::detail {

/// Tells streams apart for the life of the process. Never 0.
using StreamKey = std::uint64_t;

enum class KeyKind : std::uint8_t { declared, raw, per_thread, no_stream };

constexpr StreamKey make_key(KeyKind kind, std::uint64_t number) noexcept {
  return (number + 1) << 2U | static_cast<std::uint64_t>(kind);
}

/// Set in the key of a stream that has DeviceFence's mark, so its frees serve no other caller.
inline constexpr StreamKey device_fence_key = StreamKey{1} << 63U;

/// A green context's stream 0 has no thread, and otherwise the key that a per-thread stream would.
constexpr StreamKey default_stream_key(std::uint64_t context_id, std::uint64_t thread) noexcept {
  return make_key(KeyKind::per_thread, context_id << 40U | thread);
}

/// What the copies of a Stream share.
struct StreamState : std::enable_shared_from_this<StreamState> {
  /// With `green`, it is stream 0 of the green context that has this id.
  StreamState(Context& context, CUstream handle, std::uint64_t green = 0);
  StreamState(const StreamState&) = delete;
  StreamState& operator=(const StreamState&) = delete;
  ~StreamState();

  /// One for each device, never destroyed.
  static const StreamState& legacy(int device);
  /// What stream 0 of `device` is to the calling thread now.
  static std::shared_ptr<const StreamState> null_stream(int device);
  /// The calling thread's default stream, and no other thread's.
  static std::shared_ptr<const StreamState> of_this_thread(int device);

  /// Null for a raw handle.
  static const StreamState* behind(StreamRef stream) noexcept {
    return reinterpret_cast<const StreamState*>(stream.state_ & ~DeviceFence::bit);
  }
  /// What require_alive() and unless_reset() do, for callers that are worth the inlining.
  static void require_alive(StreamRef stream) {
    const StreamState* state = behind(stream);
    if (state != nullptr && state->is_gone()) state->first_context.require_alive();
  }
  static StreamRef unless_reset(StreamRef stream) noexcept {
    const StreamState* state = behind(stream);
    const bool is_gone = state != nullptr && state->fork_guard.may_clean_up() && state->is_gone();
    return is_gone ? StreamRef{no_stream} : stream;
  }
  [[nodiscard]] StreamRef ref() const noexcept { return {handle, this}; }

  /// For a default stream, the device's present context.
  [[nodiscard]] Context& context() const;
  /// Whether a device reset has destroyed it. A default stream lives on in the next context.
  [[nodiscard]] bool is_gone() const noexcept;

  CUstream handle;
  /// 0 for a per-thread stream, whose key depends on the thread.
  StreamKey key = 0;
  /// Null for a per-thread stream and a green context's stream 0.
  std::shared_ptr<Timeline> timeline;
  Context& first_context;
  Device device;
  /// The one thread whose default stream this is, or 0.
  std::uint64_t thread = 0;
  std::uint64_t green = 0;
  bool owned = false;
  ForkGuard fork_guard;
};

/// For a thread that has a green context current.
[[noreturn]] void refuse_per_thread_stream();

inline bool is_default_stream(CUstream handle) noexcept {
  return handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD;
}

inline bool StreamState::is_gone() const noexcept {
  return !is_default_stream(handle) && fork_guard.is_this_process() && first_context.was_reset();
}

}  // namespace weir::detail

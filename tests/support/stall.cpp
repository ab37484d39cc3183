#include "support/stall.hpp"

#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "support/pinned.hpp"
#include "support/scopes.hpp"

namespace weir::test {

struct Stall::State {
  void open() const { std::atomic_ref{*word}.store(1, std::memory_order_release); }

  void watch(std::chrono::milliseconds timeout) {
    std::unique_lock lock{mutex};
    if (changed.wait_for(lock, timeout, [this] { return released; })) return;
    ADD_FAILURE() << "a stream stayed stalled for " << timeout.count()
                  << " ms: is the host waiting for it?";
    open();
  }

  std::uint32_t* word = nullptr;  // Never reused: nothing says when the GPU has seen it.
  std::mutex mutex;
  std::condition_variable changed;
  bool released = false;
  std::thread watchdog;
};

Stall::Stall(CUstream stream, int timeout_ms) : state_(std::make_unique<State>()) {
  const HelperScope scope{stream};
  state_->word = reinterpret_cast<std::uint32_t*>(take_pinned(sizeof(std::uint32_t)));
  *state_->word = 0;
  CUdeviceptr address = 0;
  check(cuda().mem_host_get_device_pointer(&address, state_->word, 0));
  check(cuda().stream_wait_value32(stream, address, 1, CU_STREAM_WAIT_VALUE_EQ));
  state_->watchdog =
      std::thread{&State::watch, state_.get(), std::chrono::milliseconds{timeout_ms}};
}

Stall::~Stall() {
  release();
  state_->watchdog.join();
}

void Stall::release() {
  const std::lock_guard lock{state_->mutex};
  state_->released = true;
  state_->open();
  state_->changed.notify_one();
}

}  // namespace weir::test

#pragma once

#include <chrono>
#include <functional>
#include <future>
#include <thread>
#include <utility>

namespace weir::bench {

/// Calls `bark` on another thread if it is still alive after `bound`.
class Watchdog {
 public:
  Watchdog(std::chrono::seconds bound, std::function<void()> bark)
      : thread_{[bound, bark = std::move(bark), ended = ended_.get_future()] {
          if (ended.wait_for(bound) == std::future_status::timeout) bark();
        }} {}
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  ~Watchdog() { ended_.set_value(); }

 private:
  std::promise<void> ended_;
  std::jthread thread_;
};

}  // namespace weir::bench

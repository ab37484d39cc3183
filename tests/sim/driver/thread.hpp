// What the driver keeps for each host thread.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "sim/driver/base.hpp"

namespace weir::sim {

struct Context;
struct Stream;

struct Thread {
  std::uint64_t id = 0;
  const char* call = "";
  std::vector<Context*> contexts;  ///< The last is current.
  CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  std::map<int, std::shared_ptr<Stream>> default_streams;  ///< By device.
  bool unobserved = false;
  bool in_callback = false;
};

/// Needs no lock.
Thread& this_thread();

}  // namespace weir::sim

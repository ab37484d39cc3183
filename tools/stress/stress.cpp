#include "tools/stress/stress.hpp"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <iostream>
#include <nlohmann/json.hpp>
#include <random>

#include <weir/resources/default_resource.hpp>
#include <weir/resources/spec.hpp>
#include <weir/runtime/error.hpp>
#include <weir/runtime/held_stream.hpp>

#include "resources/config/settings.hpp"
#include "tools/progress_line.hpp"
#include "tools/stress/run.hpp"

namespace weir::tools {
namespace {

using Clock = std::chrono::steady_clock;
using Json = nlohmann::ordered_json;

/// Memory changes streams with work pending only at a limit, so there always is one.
constexpr const char* default_limit = "2GiB";
constexpr double default_seconds = 10;

Resource resource_for(const StressOptions& options) {
  if (!options.limit && detail::Settings{options.resource}.text("limit")) {
    return make_resource(options.resource);
  }
  return make_resource(options.resource + ",limit=" + options.limit.value_or(default_limit));
}

Json result_of(const Resource& resource, const StressPlan& plan, const StressTally& tally,
               double seconds) {
  const Statistics statistics = resource.statistics();
  Json result;
  result["resource"] = resource.name();
  const auto put = [&](const char* key, std::uint64_t value) { result[key] = value; };
  put("seed", plan.seed);
  put("threads", plan.threads);
  put("limit", plan.limit);
  result["seconds"] = std::round(seconds * 1000) / 1000;
  put("operations", tally.operations);
  put("large_operations", tally.large_operations);
  put("corruptions", tally.corruptions);
  put("leaked_bytes", tally.leaked_bytes);
  put("errors", tally.errors);
  put("handovers", statistics.handovers);
  put("views_built", statistics.views_built);
  put("views_evicted", statistics.views_evicted);
  put("out_of_memory", tally.out_of_memory);
  put("recoveries", tally.recoveries);
  put("stalls", tally.stalls);
  put("frees_on_other_streams", tally.frees_on_other_streams);
  put("frees_on_other_threads", tally.frees_on_other_threads);
  put("streams_replaced", tally.streams_replaced);
  put("threads_replaced", tally.threads_replaced);
  put("trims", tally.trims);
  put("captures", tally.captures);
  put("replays", tally.replays);
  put("sleeps", tally.sleeps);
  put("peak_spilled_bytes", statistics.peak_spilled_bytes);
  put("peak_held_bytes", statistics.peak_held_bytes);
  return result;
}

template <class Number>
std::string out_of(const std::optional<Number>& goal) {
  return goal ? absl::StrCat(" of ", *goal) : "";
}

void print_text(const Json& result) {
  for (const auto& [key, value] : result.items()) {
    std::string name = key;
    std::ranges::replace(name, '_', ' ');
    std::cout << absl::StrFormat("%-24s%s\n", name,
                                 value.is_string() ? value.get<std::string>() : value.dump());
  }
}

}  // namespace

bool stress(StressOptions options) {
  if (!options.seconds && !options.operations) options.seconds = default_seconds;
  if (options.seconds && (!std::isfinite(*options.seconds) || *options.seconds <= 0)) {
    throw InvalidArgument{"--seconds must be a number above 0, such as 10 or 0.5"};
  }
  // Streams that share one of the GPU's queues stall together, which would hide a missing fence.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
  const Resource resource = resource_for(options);
  const StressPlan plan{.threads = options.threads,
                        .streams = options.streams,
                        .seed = options.seed ? *options.seed : std::random_device{}(),
                        .limit = resource.statistics().limit,
                        .is_heap = detail::heap_behind(resource) != nullptr,
                        .sleeps = options.sleep};
  if (plan.sleeps) {
    if (resource.name() != "device")
      throw InvalidArgument{"only the `device` heap can sleep. Choose that, or leave out --sleep"};
    set_default_resource(Device{detail::home_device(resource.attributes())}, resource);
  }

  StressTally tally;
  ProgressLine progress;
  std::optional<Clock::time_point> start;
  const auto elapsed = [&] {
    if (!start) start = Clock::now();  // once the threads run, since a context is slow to make
    return std::chrono::duration<double>{Clock::now() - *start}.count();
  };
  run_stress(resource, plan, tally, [&] {
    const double now = elapsed();
    if (progress.is_due()) {
      progress.show(absl::StrFormat("seed %d: %.0f%s s, %d%s operations", plan.seed, now,
                                    out_of(options.seconds), tally.operations.load(),
                                    out_of(options.operations)));
    }
    return (!options.seconds || now < *options.seconds) &&
           (!options.operations || tally.operations < *options.operations);
  });
  progress.clear();

  Json result = result_of(resource, plan, tally, elapsed());
  if (options.json) {
    result["failures"] = tally.failures();
    std::cout << result.dump(2) << '\n';
  } else {
    print_text(result);
  }
  for (const std::string& failure : tally.failures()) std::cerr << "weir: " << failure << '\n';
  if (tally.failed())
    std::cerr << "weir: the stress test failed, with --seed " << plan.seed << '\n';
  return !tally.failed();
}

}  // namespace weir::tools

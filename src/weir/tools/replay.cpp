#include <weir/tools/replay.hpp>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <chrono>
#include <iostream>
#include <nlohmann/json.hpp>
#include <vector>

#include <weir/tools/bad_input.hpp>
#include <weir/tools/log.hpp>
#include <weir/tools/log_streams.hpp>
#include <weir/weir.hpp>

namespace weir::tools {
namespace {

struct Result {
  std::string resource;
  std::uint64_t events = 0;
  Statistics statistics;
  std::chrono::duration<double> time{};
  std::vector<std::string> warnings;
};

Resource resource_for(const ReplayOptions& options) {
  if (!options.limit) return make_resource(options.resource);
  // In a spec, "1,5GiB" would be a limit of one byte and a second setting.
  if (options.limit->find(',') != std::string::npos) {
    throw InvalidArgument{"--limit " + *options.limit + " has a comma. Write it like 1.5GiB"};
  }
  return make_resource(options.resource + ",limit=" + *options.limit);
}

std::optional<Device> device_for(const Resource& resource) {
  const auto attributes = resource.attributes();
  if (!attributes || !attributes->device_accessible) return std::nullopt;
  return attributes->device >= 0 ? Device{attributes->device} : Device::current();
}

void run_pass(Log& log, const Resource& resource, LogStreams& streams) {
  std::vector<void*> blocks;
  while (const auto operation = log.next()) {
    const StreamRef stream = streams[operation->stream];
    if (operation->slot == blocks.size()) blocks.emplace_back();
    void*& block = blocks[operation->slot];
    if (operation->kind == Operation::Kind::allocate) {
      block = resource.allocate(operation->size, stream);
    } else {
      resource.deallocate(block, operation->size, stream);
    }
  }
}

Result run(const ReplayOptions& options) {
  Log log{options.log, options.repeat > 1};
  const Resource resource = resource_for(options);
  LogStreams streams{device_for(resource)};
  Result result{.resource = resource.name()};
  const auto start = std::chrono::steady_clock::now();
  for (std::uint32_t pass = 0; pass < options.repeat; ++pass) {
    if (pass > 0) log.rewind();
    try {
      run_pass(log, resource, streams);
    } catch (const OutOfMemory& error) {
      const std::string repeat = pass > 0 ? absl::StrCat(" of repeat ", pass + 1) : "";
      throw OutOfMemory{absl::StrCat("line ", log.line(), repeat, ": ", error.what())};
    } catch (const InvalidArgument& error) {
      throw BadInput{log.line(), error.what()};
    }
    result.events += log.events();
  }
  result.time = std::chrono::steady_clock::now() - start;
  result.statistics = resource.statistics();
  result.warnings = log.warnings();
  if (streams.shared()) {
    result.warnings.push_back(absl::StrCat("the log has over ", LogStreams::most,
                                           " streams, so some of them shared a real one"));
  }
  return result;
}

void print_json(const Result& result) {
  const nlohmann::ordered_json json{{"resource", result.resource},
                                    {"events", result.events},
                                    {"peak_live_bytes", result.statistics.peak_live_bytes},
                                    {"peak_held_bytes", result.statistics.peak_held_bytes},
                                    {"pages_mapped", result.statistics.pages_mapped},
                                    {"seconds", result.time.count()},
                                    {"warnings", result.warnings}};
  std::cout << json.dump(2) << '\n';
}

void print_text(const Result& result) {
  const auto row = [](const char* name, const auto& value) {
    std::cout << absl::StrFormat("%-14s", name) << value << '\n';
  };
  const auto size = [](double bytes) {
    return absl::StrFormat("%.1f MiB (%.0f bytes)", bytes / 1_MiB, bytes);
  };
  const auto live = static_cast<double>(result.statistics.peak_live_bytes);
  const auto held = static_cast<double>(result.statistics.peak_held_bytes);
  row("resource", result.resource);
  row("events", result.events);
  row("peak live", size(live));
  row("peak held", size(held));
  if (live > 0) row("held / live", absl::StrFormat("%.3f", held / live));
  row("pages mapped", result.statistics.pages_mapped);
  row("time", absl::StrFormat("%.3f s", result.time.count()));
}

}  // namespace

void replay(const ReplayOptions& options) {
  const std::string name = options.log == "-" ? "standard input" : options.log;
  Result result;
  try {
    result = run(options);
  } catch (const BadInput& error) {
    throw BadInput{name + ": " + error.what()};
  }
  for (const std::string& warning : result.warnings) {
    std::cerr << "weir: warning: " << warning << '\n';
  }
  if (options.json) {
    print_json(result);
  } else {
    print_text(result);
  }
}

}  // namespace weir::tools

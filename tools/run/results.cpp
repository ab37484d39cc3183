#include "tools/run/results.hpp"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <sys/wait.h>

#include <algorithm>
#include <fstream>
#include <tuple>

#include "runtime/support/report.hpp"

namespace weir::tools {
namespace {

using nlohmann::ordered_json;

/// As a shell gives it.
int exit_status(int status) {
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

}  // namespace

ordered_json read_summaries(const std::filesystem::path& folder) {
  std::vector<ordered_json> heaps;
  for (const auto& entry : std::filesystem::directory_iterator{folder}) {
    if (entry.path().extension() != ".json") continue;
    std::ifstream file{entry.path()};
    // A process may have been killed as it wrote.
    for (std::string line; std::getline(file, line);) {
      if (ordered_json::accept(line)) heaps.push_back(ordered_json::parse(line));
    }
  }
  std::ranges::sort(heaps, {}, [](const ordered_json& heap) {
    return std::tuple{heap["pid"].get<int>(), heap["memory"] == "pinned", heap["gpu"].get<int>()};
  });
  return heaps;
}

std::string summary_table(const ordered_json& heaps) {
  if (heaps.empty()) {
    return "weir: no process has reported. The command did not allocate through weir, or was "
           "killed. A program that calls cudaMalloc needs --preload\n";
  }
  constexpr absl::string_view row = "weir: %8s %-7s %11s %11s %11s %9s %9s\n";
  std::string text = absl::StrFormat(row, "process", "memory", "peak live", "peak held", "spilled",
                                     "mapping", "waiting");
  for (const ordered_json& heap : heaps) {
    const bool is_pinned = heap["memory"] == "pinned";
    const auto size = [&](const char* key) {
      return heap[key] == 0 ? "-" : detail::format_bytes(heap[key]);
    };
    const auto time = [&](const char* key) {
      return absl::StrFormat("%.3f s", heap[key].get<double>());
    };
    absl::StrAppendFormat(
        &text, row, heap["pid"].dump(), is_pinned ? "pinned" : "GPU " + heap["gpu"].dump(),
        size("peak_live_bytes"), size("peak_held_bytes"), size("peak_spilled_bytes"),
        time("mapping_seconds"), is_pinned ? "-" : time("waiting_seconds"));
  }
  return text;
}

std::string comparison_table(const std::vector<CommandRun>& runs) {
  constexpr absl::string_view row = "weir: %-20s %16s %10s %12s\n";
  std::string text = absl::StrFormat(row, "allocator", "peak GPU memory", "time", "exit status");
  for (const CommandRun& run : runs) {
    absl::StrAppendFormat(
        &text, row, run.allocator,
        run.peak_gpu_bytes ? detail::format_bytes(*run.peak_gpu_bytes) : "unknown",
        absl::StrFormat("%.2f s", run.seconds), absl::StrCat(exit_status(run.status)));
  }
  if (!runs.front().peak_gpu_bytes)
    text += "weir: measuring memory needs the driver's libnvidia-ml.so.1, and a whole GPU\n";
  return text;
}

std::string run_json(const ordered_json& heaps, const std::vector<CommandRun>& runs) {
  ordered_json all{{"runs", ordered_json::array()}, {"heaps", heaps}};
  for (const CommandRun& run : runs) {
    all["runs"].push_back(
        {{"allocator", run.allocator},
         {"exit_status", exit_status(run.status)},
         {"seconds", run.seconds},
         {"peak_gpu_bytes", run.peak_gpu_bytes ? ordered_json(*run.peak_gpu_bytes) : nullptr}});
  }
  return all.dump(2) + '\n';
}

}  // namespace weir::tools

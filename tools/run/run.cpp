#include "tools/run/run.hpp"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <iostream>

#include <weir/runtime/error.hpp>

#include "resources/config/settings.hpp"
#include "resources/config/summary.hpp"
#include "tools/replay/replay.hpp"
#include "tools/report/file.hpp"
#include "tools/run/child.hpp"
#include "tools/run/gpu_memory.hpp"
#include "tools/run/preload.hpp"
#include "tools/run/results.hpp"

namespace weir::tools {
namespace {

namespace fs = std::filesystem;

std::string value_of(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? value : "";
}

/// A later setting replaces an earlier one.
void add_setting(const char* variable, const std::string& setting) {
  const std::string before = value_of(variable);
  setenv(variable, (before.empty() ? setting : before + "," + setting).c_str(), 1);
}

/// What can be told without a GPU. A long job would otherwise fail only at its first allocation.
void check_settings(detail::Settings settings) {
  for (const char* key : {"limit", "spill"}) settings.size(key, [] { return std::size_t{0}; });
  settings.duration("idle-delay");
}

fs::path make_folder() {
  std::string name = fs::absolute(fs::temp_directory_path() / "weir-run-XXXXXX");
  if (mkdtemp(name.data()) != nullptr) return name;
  throw Error{"cannot make " + name + ". Set TMPDIR to a folder that can be written"};
}

struct Measured {
  CommandRun run;
  std::optional<GpuMemoryWatch> memory;
  bool was_interrupted = false;
};

Measured measure(const char* allocator, const Command& command, bool watches_memory = true) {
  Measured result{{allocator}};
  std::function<void()> sample;
  if (watches_memory) sample = [&memory = result.memory.emplace()] { memory.sample(); };
  const auto start = std::chrono::steady_clock::now();
  const ChildEnd end = run_child(command, sample);
  result.run.status = end.status;
  result.was_interrupted = end.was_interrupted;
  result.run.seconds =
      std::chrono::duration<double>{std::chrono::steady_clock::now() - start}.count();
  return result;
}

void measure_without_weir(const Command& command, bool has_pytorch, std::vector<Measured>& all) {
  for (const char* variable : {"WEIR_FRAMEWORKS", detail::summary_variable}) unsetenv(variable);
  if (value_of("NUMBA_CUDA_MEMORY_MANAGER") == "weir.numba") unsetenv("NUMBA_CUDA_MEMORY_MANAGER");
  if (all.back().was_interrupted) return;
  all.push_back(measure("without weir", command));
  if (!has_pytorch || all.back().was_interrupted) return;
  // PyTorch reads only one of its two variables, and this one first.
  const bool has_older = std::getenv("PYTORCH_CUDA_ALLOC_CONF") != nullptr;
  add_setting(has_older ? "PYTORCH_CUDA_ALLOC_CONF" : "PYTORCH_ALLOC_CONF",
              "expandable_segments:True");
  all.push_back(measure("expandable segments", command));
}

/// Of the process and GPU with the most events.
void write_report(const fs::path& folder, const std::string& report, detail::Settings settings) {
  fs::path longest;
  for (const auto& entry : fs::directory_iterator{folder}) {
    if (entry.path().extension() != ".csv") continue;
    if (longest.empty() || entry.file_size() > file_size(longest)) longest = entry.path();
  }
  if (longest.empty())
    throw Error{"there is no report, as the command did not allocate through weir"};
  std::streambuf* output = std::cout.rdbuf(std::cerr.rdbuf());  // Standard output is the command's.
  const absl::Cleanup restore = [output] { std::cout.rdbuf(output); };
  replay({.log = longest, .limit = settings.text("limit"), .report = report});
}

int observe(const Command& command, const RunOptions& options) {
  // A long job must not end in a file that cannot be written.
  std::optional<ReportFile> json;
  if (options.json) json.emplace(*options.json == "-" ? "/dev/stdout" : *options.json, "");
  const std::string settings = value_of("WEIR_CONF");
  if (options.report) {
    const ReportFile writable{*options.report, ""};
    if (detail::Settings{settings}.text("log")) {
      throw InvalidArgument{
          "--report writes a log of its own. Leave yours out, or give it to `weir replay "
          "--report`"};
    }
  }
  const fs::path folder = make_folder();
  const absl::Cleanup remove_folder = [&] {
    std::error_code ignored;
    fs::remove_all(folder, ignored);
  };
  setenv(detail::summary_variable, folder.c_str(), 1);
  if (options.report) add_setting("WEIR_CONF", "log=" + (folder / "%p.csv").string());

  const Environment without_preload = options.preload ? preload_in_children() : Environment{};
  std::vector<Measured> all{measure("weir", command, options.compare || options.json)};
  restore(without_preload);
  const nlohmann::ordered_json heaps = read_summaries(folder);
  setenv("WEIR_CONF", settings.c_str(), 1);
  if (options.compare) measure_without_weir(command, exists(folder / "pytorch"), all);

  std::vector<std::string> gpus;
  for (const auto& heap : heaps) gpus.push_back(heap["uuid"]);
  std::vector<CommandRun> runs;
  for (const Measured& each : all)
    runs.emplace_back(each.run).peak_gpu_bytes =
        each.memory ? each.memory->peak(gpus) : std::nullopt;
  if (options.summary || (options.compare && heaps.empty())) std::cerr << summary_table(heaps);
  if (options.compare) std::cerr << comparison_table(runs);
  if (json) json->write(run_json(heaps, runs));
  try {
    if (options.report) write_report(folder, *options.report, detail::Settings{settings});
  } catch (const std::exception& error) {  // The status stays the command's.
    std::cerr << "weir: " << error.what() << '\n';
  }
  return all.back().was_interrupted ? runs.back().status : runs.front().status;
}

}  // namespace

void run_command(const RunOptions& options) {
  const Command command = resolve_command(options.command, options.preload);
  unsetenv(interpreter_variable);
  for (const std::string& setting : options.settings) {
    check_settings(detail::Settings{setting});
    add_setting("WEIR_CONF", setting);
  }
  if (options.summary || options.compare || options.json || options.report)
    end_like(observe(command, options));
  if (options.preload) preload_in_children();
  become(command);
}

}  // namespace weir::tools

// The command line of every subcommand. CLI11 is slow to compile, so no other file includes it.

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <cstdint>
#include <exception>
#include <iostream>
#include <limits>
#include <new>
#include <span>
#include <string_view>

#include <weir/runtime/error.hpp>

#include "tools/bad_input.hpp"
#include "tools/info.hpp"
#include "tools/replay/replay.hpp"
#include "tools/run/run.hpp"
#include "tools/stress/stress.hpp"

namespace {

enum Status { success = 0, out_of_memory = 1, stress_failed = 1, bad_input = 2, other_failure = 3 };

void add_info(CLI::App& app) {
  CLI::App* command =
      app.add_subcommand("info", "List GPUs, NUMA nodes and the resources that work");
  const CLI::Option* json = command->add_flag("--json")->description("Print the result as JSON");
  command->callback([json] { weir::tools::info(json->as<bool>()); });
}

void add_replay(CLI::App& app, weir::tools::ReplayOptions& options) {
  CLI::App* command = app.add_subcommand("replay", "Run an allocation log through a resource");
  command->add_option("LOG", options.log, "RMM's CSV format, plain or xz; - is standard input")
      ->type_name("")
      ->required();
  command
      ->add_option("--resource", options.resources,
                   "A name and settings, such as host,limit=8GiB. Default: device if there is a "
                   "GPU, otherwise host")
      ->type_name("SPEC")
      ->expected(1)
      ->allow_extra_args(false)
      ->take_all();
  command
      ->add_option_function<std::string>(
          "--limit", [&](const std::string& size) { options.limit = size; },
          "The most memory to hold, such as 8GiB or 75%")
      ->type_name("SIZE");
  command->add_option("--repeat", options.repeat, "Run it N times, freeing what is left in between")
      ->type_name("N")
      ->check(
          CLI::Range(std::uint32_t{1}, std::numeric_limits<std::uint32_t>::max()).description(""));
  command->add_flag("--compare", options.compare,
                    "Set every resource side by side, or those of several --resource");
  command
      ->add_option_function<std::string>(
          "--report", [&](const std::string& path) { options.report = path; },
          "Write a page of charts, also if memory runs out")
      ->type_name("FILE.html");
  command->add_flag("--json", options.json, "Print the result as JSON");
  command->footer("Exit status: 1 for out of memory, 2 for bad input, 3 for any other failure.");
  command->callback([&] { weir::tools::replay(options); });
}

void add_stress(CLI::App& app, weir::tools::StressOptions& options, Status& status) {
  CLI::App* command = app.add_subcommand("stress", "Try to make a resource corrupt or leak memory");
  const auto add = [&](const char* name, const char* type, auto& value, const char* help) {
    return command->add_option(name, value, help)->type_name(type);
  };
  add("--resource", "SPEC", options.resource,
      "A name and settings. Default: device if there is a GPU, otherwise host");
  add("--seconds", "N", options.seconds,
      "How long to run. Default: 10, unless --operations is given");
  add("--operations", "N", options.operations, "Stop once this many have been checked")
      ->check(
          CLI::Range(std::int64_t{1}, std::numeric_limits<std::int64_t>::max()).description(""));
  add("--threads", "N", options.threads, "Default: 4")
      ->check(CLI::Range(1U, 1024U).description(""));
  add("--streams", "N", options.streams, "Of each thread. Default: 4")
      ->check(CLI::Range(1U, 256U).description(""));
  add("--limit", "SIZE", options.limit, "The limit to press against. Default: 2GiB");
  add("--seed", "N", options.seed, "Default: a random one")
      ->check(
          CLI::Range(std::int64_t{0}, std::numeric_limits<std::int64_t>::max()).description(""));
  command->add_flag("--sleep", options.sleep, "Also allocate in regions, and sleep and wake");
  command->add_flag("--json", options.json, "Print the result as JSON");
  command->footer(
      "Exit status: 1 if the resource failed, 2 for bad input, 3 for any other failure.");
  command->callback([&] { status = weir::tools::stress(options) ? success : stress_failed; });
}

CLI::App* add_run(CLI::App& app, weir::tools::RunOptions& options) {
  CLI::App* command = app.add_subcommand("run", "Run any command, with its frameworks on weir");
  const auto add_setting = [&](const std::string& key, const char* type, const char* help) {
    const std::string prefix = key == "conf" ? "" : key + "=";
    const auto add = [&, prefix](const std::string& value) {
      options.settings.push_back(prefix + value);
    };
    command->add_option_function<std::string>("--" + key, add, help)->type_name(type);
  };
  command->add_flag("--preload", options.preload,
                    "Also serve cudaMalloc and its fellows, in programs that know nothing of weir");
  add_setting("conf", "TEXT", "Any settings, as in WEIR_CONF");
  add_setting("limit", "SIZE", "The most memory to hold on each GPU, such as 40GiB or 75%");
  add_setting("spill", "SIZE", "So much host memory serves the requests that would fail");
  add_setting("idle-delay", "TIME", "Give back memory that has been idle this long, such as 30s");
  add_setting("log", "FILE", "Write an allocation log");
  command->add_flag_callback(
      "--check", [&] { options.settings.emplace_back("check=true"); }, "Turn on the checking mode");
  command->add_flag("--summary", options.summary,
                    "Print each process's peaks and times at the end");
  command->add_flag("--compare", options.compare,
                    "Also run it without weir, and print peak GPU memory and time");
  command->add_option("--json", options.json, "Write those figures there; - is standard output")
      ->type_name("FILE");
  command->add_option("--report", options.report, "Write a page of charts")->type_name("FILE.html");
  command->footer(
      "usage: weir run [OPTIONS] COMMAND [ARG...]\n"
      "A Python script, -m MODULE and -c CODE run as under python. Signals are passed on, and the\n"
      "exit status is the command's, or 2 if it cannot be started.");
  command->callback([&options, command] {
    if (options.command.empty()) throw weir::tools::BadInput{command->get_footer()};
    weir::tools::run_command(options);
  });
  return command;
}

/// Where the command of `weir run` starts. From there on nothing is an option of ours.
int start_of_command(const CLI::App& run, std::span<char*> arguments) {
  int index = 2;
  for (; index < std::ssize(arguments); ++index) {
    const std::string word = arguments[index];
    if (word == "--") return index + 1;
    if (word == "-" || !word.starts_with('-') || word[1] == 'm' || word[1] == 'c') return index;
    const std::string name = word.substr(0, word.find('='));
    const CLI::Option* option = run.get_option_no_throw(name);
    if (option == nullptr) {
      throw weir::tools::BadInput{"run has no option " + name +
                                  ". See `weir run --help`; Python's own go before `-m weir`"};
    }
    if (name == word && option->get_items_expected_min() != 0) ++index;
  }
  return static_cast<int>(arguments.size());
}

Status run(int argc, char** argv) {
  CLI::App app{"Tools for weir's CUDA memory resources", "weir"};
  app.set_version_flag("--version", "weir " WEIR_VERSION_TEXT);
  add_info(app);
  weir::tools::ReplayOptions replay;
  add_replay(app, replay);
  Status status = success;
  weir::tools::StressOptions stress;
  add_stress(app, stress, status);
  weir::tools::RunOptions launch;
  const CLI::App* launcher = add_run(app, launch);
  if (argc > 1 && argv[1] == launcher->get_name()) {
    const int start = start_of_command(*launcher, {argv, argv + argc});
    launch.command.assign(argv + start, argv + argc);
    argc = argv[start - 1] == std::string_view{"--"} ? start - 1 : start;
  }
  app.footer("The Python package has one more: python -m weir convert.");
  app.require_subcommand(0, 1);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? success : bad_input;
  }
  if (app.get_subcommands().empty()) {
    std::cerr << app.help();
    return bad_input;
  }
  if (!std::cout.flush()) throw std::runtime_error{"cannot write to standard output"};
  return status;
}

Status fail(Status status, const std::exception& error) {
  std::cerr << "weir: " << error.what() << '\n';
  return status;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run(argc, argv);
  } catch (const std::bad_alloc& error) {
    return fail(out_of_memory, error);
  } catch (const weir::tools::BadInput& error) {
    return fail(bad_input, error);
  } catch (const weir::InvalidArgument& error) {
    return fail(bad_input, error);
  } catch (const weir::NotSupported& error) {
    return fail(bad_input, error);
  } catch (const std::exception& error) {
    return fail(other_failure, error);
  }
}

#include "runtime/harness.hpp"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <deque>
#include <filesystem>
#include <latch>
#include <thread>
#include <utility>

namespace weir::test {
namespace {

constexpr const char* child_mark = "WEIR_TEST_CHILD";
constexpr std::size_t children_at_once = 8;

struct Child {
  pid_t id = 0;
  int output = memfd_create("output", MFD_CLOEXEC);
  int errors = memfd_create("errors", MFD_CLOEXEC);
};

std::filesystem::path program() { return std::filesystem::read_symlink("/proc/self/exe"); }

std::string drain(int file) {
  std::string text(static_cast<std::size_t>(lseek(file, 0, SEEK_END)), '\0');
  if (pread(file, text.data(), text.size(), 0) < 0) text = "(unreadable)";
  close(file);
  return text;
}

Child start(const std::vector<std::string>& settings) {
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  // A child must not shard again, or write the parent's report.
  std::vector<std::string> words{"env", "--unset=GTEST_TOTAL_SHARDS", "--unset=GTEST_SHARD_INDEX",
                                 "--unset=GTEST_OUTPUT", std::string{child_mark} + "=1"};
  words.insert(words.end(), settings.begin(), settings.end());
  words.push_back(program());
  words.push_back(std::string{"--gtest_filter="} + test.test_suite_name() + "." + test.name());
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  Child child;
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, child.output, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, child.errors, STDERR_FILENO);
  const int result = posix_spawnp(&child.id, "env", &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (result != 0) throw std::runtime_error{"cannot start a child process"};
  return child;
}

void finish(const Child& child) {
  int status = -1;
  waitpid(child.id, &status, 0);
  const std::string output = drain(child.output);
  const std::string errors = drain(child.errors);
  if (status == 0 && errors.empty() && mentions(output, "[  PASSED  ] 1 test")) return;
  if (status == 0 && errors.empty() && mentions(output, "[  SKIPPED ]")) GTEST_SKIP() << output;
  ADD_FAILURE() << "a child ended with status " << status << ":\n" << output << errors;
}

}  // namespace

Reports::Reports()
    : previous_{set_error_handler([this](const std::exception& error) {
        const std::lock_guard lock{mutex_};
        messages_.emplace_back(error.what());
      })} {}

Reports::~Reports() {
  set_error_handler(previous_);
  for (const std::string& message : take()) ADD_FAILURE() << "reported: " << message;
}

std::vector<std::string> Reports::take() {
  const std::lock_guard lock{mutex_};
  return std::exchange(messages_, {});
}

testing::AssertionResult mentions(const std::string& message, const std::string& part) {
  if (message.find(part) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << '"' << part << "\" is not in \"" << message << '"';
}

void on_threads(int count, const std::function<void(int)>& work) {
  std::latch ready{count};
  std::vector<std::jthread> threads;
  for (int index = 0; index < count; ++index) {
    threads.emplace_back([&, index] {
      ready.arrive_and_wait();
      try {
        work(index);
      } catch (const std::exception& error) {
        ADD_FAILURE() << "thread " << index << " threw: " << error.what();
      }
    });
  }
}

bool eventually(const std::function<bool()>& condition) {
  using namespace std::chrono_literals;
  const auto end = std::chrono::steady_clock::now() + 10s;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > end) return false;
    std::this_thread::sleep_for(1ms);
  }
  return true;
}

bool in_child(const std::vector<std::string>& settings, int children) {
  if (std::getenv(child_mark) != nullptr) return true;
  std::deque<Child> running;
  while (children > 0 || !running.empty()) {
    if (children > 0 && running.size() < children_at_once) {
      running.push_back(start(settings));
      --children;
    } else {
      finish(running.front());
      running.pop_front();
    }
  }
  return false;
}

std::string without_driver() {
  // The rest of the path stays, as the program's other libraries may be found through it.
  const char* rest = std::getenv("LD_LIBRARY_PATH");
  return "LD_LIBRARY_PATH=" + (program().parent_path() / "no_driver").string() +
         (rest != nullptr ? std::string{":"} + rest : "");
}

}  // namespace weir::test

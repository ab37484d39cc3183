#include "tools/run/child.hpp"

#include <absl/cleanup/cleanup.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <system_error>

#include <weir/runtime/error.hpp>

namespace weir::tools {
namespace {

std::vector<char*> arguments_of(const Command& command) {
  std::vector<char*> arguments;
  for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);
  return arguments;
}

[[noreturn]] void refuse_command(const Command& command, int code) {
  const char* advice = "Make it executable, or name its interpreter first";
  if (code == ENOENT) {
    advice = "Check its name and the path";
  } else if (code == EACCES && command.front().find('/') == std::string::npos) {
    // A search that finds nothing gives this code too, if a folder of PATH is closed to the user.
    advice = "Check its name and the path, and that it is executable";
  }
  throw InvalidArgument{"cannot run `" + command.front() +
                        "`: " + std::generic_category().message(code) + ". " + advice};
}

bool means_stop(int number) {
  return number == SIGINT || number == SIGTERM || number == SIGHUP || number == SIGQUIT;
}

}  // namespace

void become(const Command& command) {
  execvp(command.front().c_str(), arguments_of(command).data());
  refuse_command(command, errno);
}

ChildEnd run_child(const Command& command, const std::function<void()>& sample) {
  sigset_t watched;
  sigset_t before;
  sigemptyset(&watched);
  for (const int number : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2})
    sigaddset(&watched, number);
  std::signal(SIGCHLD, SIG_DFL);  // Were it ignored, the status would be lost.
  pthread_sigmask(SIG_BLOCK, &watched, &before);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  const absl::Cleanup restore = [&] {
    posix_spawnattr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  };
  posix_spawnattr_setsigmask(&attributes, &before);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  pid_t child = 0;
  if (const int code = posix_spawnp(&child, command.front().c_str(), nullptr, &attributes,
                                    arguments_of(command).data(), environ)) {
    refuse_command(command, code);
  }
  constexpr timespec sampling_period{.tv_nsec = 10'000'000};
  int status = 0;
  bool was_interrupted = false;
  while (waitpid(child, &status, WNOHANG) == 0) {
    if (sample) sample();
    siginfo_t cause{};
    const int number = sigtimedwait(&watched, &cause, &sampling_period);
    was_interrupted |= means_stop(number);
    // A terminal sends its signals to the child too.
    if (number > 0 && number != SIGCHLD && cause.si_code != SI_KERNEL) kill(child, number);
  }
  // One that came as the child ended would otherwise end this process before it has reported.
  constexpr timespec at_once{};
  for (int number = 0; (number = sigtimedwait(&watched, nullptr, &at_once)) > 0;)
    was_interrupted |= means_stop(number);
  const int ending = WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status) - 128;
  return {status, was_interrupted || means_stop(ending)};
}

void end_like(int status) {
  std::cout.flush();
  if (WIFSIGNALED(status)) {
    const rlimit no_core{};  // It would take the place of the child's.
    setrlimit(RLIMIT_CORE, &no_core);
    std::signal(WTERMSIG(status), SIG_DFL);
    std::raise(WTERMSIG(status));
  }
  std::exit(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
}

}  // namespace weir::tools

// What the library's tests share: errors, threads and child processes.
#pragma once

#include <gtest/gtest.h>

#include <exception>
#include <functional>
#include <mutex>
#include <string>
#include <vector>

#include <weir/runtime/error.hpp>

namespace weir::test {

/// Collects what reaches the error handler. A report that is never taken fails the test.
class Reports {
 public:
  Reports();
  Reports(const Reports&) = delete;
  Reports& operator=(const Reports&) = delete;
  ~Reports();

  std::vector<std::string> take();

 private:
  std::mutex mutex_;
  std::vector<std::string> messages_;
  ErrorHandler previous_;
};

testing::AssertionResult mentions(const std::string& message, const std::string& part);

/// Whether `action` throws an `Expected` whose message has `part` in it.
template <class Expected>
testing::AssertionResult throws(const std::string& part, const std::function<void()>& action) {
  try {
    action();
  } catch (const Expected& error) {
    return mentions(error.what(), part);
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

/// Runs `work` on `count` new threads that start together, and waits for them.
void on_threads(int count, const std::function<void(int index)>& work);
/// For what another thread brings about. It gives up after 10 seconds.
bool eventually(const std::function<bool()>& condition);

/// Runs the present test again in fresh processes, with these `NAME=value` settings added. Each
/// must pass and leave stderr empty. True in such a child, and false in the parent once they end.
bool in_child(const std::vector<std::string>& settings = {}, int children = 1);
/// The setting under which a child finds no driver.
std::string without_driver();

}  // namespace weir::test

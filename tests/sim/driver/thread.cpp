#include "sim/driver/thread.hpp"

#include <pthread.h>

#include <atomic>

#include "sim/driver/stream.hpp"

namespace weir::sim {
namespace {

pthread_key_t thread_key();

void end_thread(void* pointer) {
  const std::lock_guard lock{driver_lock()};
  const std::unique_ptr<Thread> thread{static_cast<Thread*>(pointer)};
  pthread_setspecific(thread_key(), pointer);  // Reports look the thread up.
  thread->call = "thread exit";
  for (const auto& [device, stream] : thread->default_streams) retire_thread_stream(*stream);
  pthread_setspecific(thread_key(), nullptr);
}

// A key outlasts the thread_local objects of the program, whose destructors may call the driver.
pthread_key_t thread_key() {
  static const pthread_key_t key = [] {
    pthread_key_t made{};
    pthread_key_create(&made, end_thread);
    return made;
  }();
  return key;
}

}  // namespace

Thread& this_thread() {
  auto* thread = static_cast<Thread*>(pthread_getspecific(thread_key()));
  if (thread == nullptr) {
    static std::atomic<std::uint64_t> last_id;
    thread = new Thread{.id = last_id.fetch_add(1, std::memory_order_relaxed) + 1};
    pthread_setspecific(thread_key(), thread);
  }
  return *thread;
}

}  // namespace weir::sim

#include <weir/buffers/sharing_order.hpp>

#include <absl/cleanup/cleanup.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <map>
#include <thread>
#include <utility>
#include <vector>

#include <weir/pools/linux_memory.hpp>
#include <weir/runtime/error.hpp>

namespace weir::detail {
namespace {

/// Words that streams can wait on. Each only counts up, so it can serve again before the GPU has
/// seen it. Their pages are weir's own and never unmapped, so they outlast a reset and the driver.
class GateWords {
 public:
  struct Word {
    std::uint32_t* host = nullptr;
    CUdeviceptr device = 0;
  };

  static GateWords& get() {
    static auto* const words = new GateWords;
    return *words;
  }

  /// The context is current.
  Word take(const Context& context) {
    for (;; add_page(context)) {
      const Locked locked{lock_};
      std::vector<Word>& idle = idle_[&context];
      if (idle.empty()) continue;
      const Word word = idle.back();
      idle.pop_back();
      return word;
    }
  }

  void give(const Context& context, Word word) {
    const Locked locked{lock_};
    idle_[&context].push_back(word);
  }

 private:
  void add_page(const Context& context) {
    const auto bytes = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
    auto* page =
        reinterpret_cast<std::uint32_t*>(map_anonymous(bytes, bytes, PROT_READ | PROT_WRITE));
    absl::Cleanup unmap = [&] { munmap(page, bytes); };
    driver().mem_host_register(page, bytes, unsigned{CU_MEMHOSTREGISTER_DEVICEMAP});
    // Unregistering would wait for the device, so the page stays even if the next call fails.
    std::move(unmap).Cancel();
    CUdeviceptr start = 0;
    driver().mem_host_get_device_pointer(&start, page, 0U);
    for (std::size_t i = 0; i < bytes / sizeof *page; ++i)
      give(context, {page + i, start + i * sizeof *page});
  }

  SpinLock lock_;
  std::map<const Context*, std::vector<Word>> idle_ ABSL_GUARDED_BY(lock_);
};

/// Tells the outcome when the last of its streams lets go of it.
struct Herald {
  explicit Herald(std::function<void(Outcome)> listener) : tell{std::move(listener)} {}
  Herald(const Herald&) = delete;
  Herald& operator=(const Herald&) = delete;
  ~Herald() {
    tell(!is_complete ? Outcome::unknown : faulted ? Outcome::faulted : Outcome::finished);
  }

  static void arrive(CUstream /*stream*/, CUresult status, void* data) {
    const std::unique_ptr<std::shared_ptr<Herald>> self{
        static_cast<std::shared_ptr<Herald>*>(data)};
    if (status != CUDA_SUCCESS) (*self)->faulted = true;
  }

  std::function<void(Outcome)> tell;
  std::atomic<bool> is_complete{false};
  std::atomic<bool> faulted{false};
};

std::atomic<bool> background_must_stop{false};
std::atomic<int> background_calls{0};

void stop_background_at_exit() {
  static const Birth birth;
  // The driver is loaded by now, so this runs before its handlers.
  [[maybe_unused]] static const int once = std::atexit([] {
    if (!birth.is_this_process()) return;
    background_must_stop = true;
    for (int waited = 0; background_calls != 0 && waited < 2000; ++waited) {
      std::this_thread::sleep_for(std::chrono::milliseconds{1});
    }
  });
}

}  // namespace

Gate close_gate(const StreamUse& stream) {
  const Context& context = stream.context();
  const ContextScope scope{context};
  const GateWords::Word word = GateWords::get().take(context);
  const std::uint32_t next = std::atomic_ref{*word.host}.load() + 1;
  Gate gate{word.host, [&context, word, next](const void* /*word*/) {
              std::atomic_ref{*word.host}.store(next);
              reporting([&] { GateWords::get().give(context, word); });
            }};
  driver().stream_wait_value(stream.handle(), word.device, next,
                             unsigned{CU_STREAM_WAIT_VALUE_GEQ});
  return gate;
}

void after_work(std::span<const StreamRef> streams, int device, const char* action,
                std::function<void(Outcome)> tell) {
  const auto herald = std::make_shared<Herald>(std::move(tell));
  for (const StreamRef stream : streams) {
    const StreamUse use{unless_reset(stream), device};
    if (use.handle() == nullptr) continue;
    use.require_work(action);
    const ContextScope scope{use.context()};
    if (driver().stream_query.unchecked(use.handle()) == CUDA_SUCCESS) continue;
    auto share = std::make_unique<std::shared_ptr<Herald>>(herald);
    // Unlike a host function, a callback also runs after a GPU fault.
    driver().stream_add_callback(use.handle(), &Herald::arrive, share.get(), 0U);
    std::ignore = share.release();
  }
  herald->is_complete = true;
}

void after_fences(Fences fences, std::function<void()> action) {
  if (poll_all(fences)) return action();
  // If no thread can be had, what the action holds must leak rather than go under queued work.
  auto* pending = new std::function<void()>{std::move(action)};
  in_background([fences = std::move(fences), pending]() mutable {
    using std::chrono::microseconds;
    for (microseconds pause{50}; !fences.empty(); pause = std::min(pause * 2, microseconds{5000})) {
      std::this_thread::sleep_for(pause);
      before_exit([&] {
        for (const FencePtr& fence : fences) fence->insist();
        if (!poll_all(fences)) return;
        fences.clear();
        (*std::unique_ptr<std::function<void()>>{pending})();
      });
    }
  });
}

void in_background(std::function<void()> work) {
  stop_background_at_exit();
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const absl::Cleanup restore_signals = [&] { pthread_sigmask(SIG_SETMASK, &before, nullptr); };
  try {
    std::thread{[work = std::move(work)] { reporting(work); }}.detach();
  } catch (const std::system_error& error) {
    throw Error{std::string{"cannot start a thread for shared memory: "} + error.what() +
                ". Close some imports, or raise `ulimit -u`"};
  }
}

void before_exit(const std::function<void()>& work) {
  {
    ++background_calls;
    const absl::Cleanup leave = [] { --background_calls; };
    if (!background_must_stop) return work();
  }
  for (;;) pause();
}

}  // namespace weir::detail

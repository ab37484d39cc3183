#include <weir/plugins/interop.hpp>

#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_cat.h>

#include <utility>

#include <weir/runtime/error.hpp>
#include <weir/runtime/event.hpp>
#include <weir/runtime/process.hpp>
#include <weir/runtime/report.hpp>
#include <weir/runtime/stream_use.hpp>

namespace weir::detail {
namespace {

/// Remembers each block's size and alignment, which the other side wants back.
class ForeignResource final : public MemoryResource {
 public:
  explicit ForeignResource(ForeignCalls calls) : calls_{std::move(calls)} {}

  void* allocate(std::size_t bytes, StreamRef stream, std::size_t alignment) override {
    void* pointer = calls_.allocate(stream.handle(), bytes, alignment);
    try {
      const Locked locked{lock_};
      blocks_[pointer] = {bytes, alignment};
    } catch (...) {
      calls_.deallocate(stream.handle(), pointer, bytes, alignment);
      throw;
    }
    return pointer;
  }

  void deallocate(void* pointer, std::size_t /*bytes*/, StreamRef stream) noexcept override {
    if (!birth_.may_clean_up()) return;
    reporting([&] {
      const auto [bytes, alignment] = forget(pointer);
      const StreamUse use{unless_reset(stream), -1};
      if (!use.is_reachable()) use.require_work("free");
      calls_.deallocate(use.handle(), pointer, bytes, alignment);
    });
  }

  [[nodiscard]] std::string name() const override { return "cuda::mr"; }

 private:
  using Shape = std::pair<std::size_t, std::size_t>;

  Shape forget(const void* pointer) {
    const Locked locked{lock_};
    if (const auto node = blocks_.extract(pointer)) return node.mapped();
    throw InvalidArgument{absl::StrCat(
        "cannot free 0x", absl::Hex{pointer},
        ": no live block of this `cuda::mr` resource starts there. Nothing was changed")};
  }

  ForeignCalls calls_;
  Birth birth_;
  SpinLock lock_;
  absl::flat_hash_map<const void*, Shape> blocks_ ABSL_GUARDED_BY(lock_);
};

struct Loan {
  HeldStream producer;
  HeldStream consumer;
  std::function<void()> release;
  Birth birth;

  ~Loan() {
    if (!release || !birth.may_clean_up()) return;
    reporting([&] {
      order_after(unless_reset(producer.get()), unless_reset(consumer.get()));
      release();
    });
  }
};

}  // namespace

const Resource& require_host_accessible(const Resource& resource) {
  const auto memory = resource.attributes();
  if (!memory || memory->host_accessible) return resource;
  throw InvalidArgument{absl::StrCat("the CPU cannot use the memory of `", resource.name(),
                                     "`. Choose a host, pinned or managed resource")};
}

const Resource& require_device_accessible(const Resource& resource) {
  const auto memory = resource.attributes();
  if (!memory || memory->device_accessible) return resource;
  throw InvalidArgument{absl::StrCat("a GPU cannot use the memory of `", resource.name(),
                                     "`. Choose a device, pinned or managed resource")};
}

void order_after(StreamRef waiter, StreamRef earlier) {
  if (!earlier) return;
  if (waiter.handle() == earlier.handle() && !is_default_stream(waiter.handle())) return;
  Event event{Stream::borrow(earlier).device()};
  if (waiter) {
    event.record(earlier);
    Stream::borrow(waiter).wait(event);
  } else {
    StreamUse{earlier, -1}.require_work("wait for a stream on the host");
    event.record(earlier);
    event.synchronize();
  }
}

Resource wrap_foreign(ForeignCalls calls) {
  return Resource{std::make_shared<ForeignResource>(std::move(calls))};
}

Buffer borrow_foreign(void* pointer, std::size_t bytes, StreamRef producer, StreamRef consumer,
                      std::function<void()> release) {
  const auto loan = std::make_shared<Loan>();
  loan->producer = {producer, -1};
  loan->consumer = {consumer, -1};
  Buffer buffer = Buffer::borrow(pointer, bytes, loan);
  buffer.set_stream(consumer);
  order_after(consumer, producer);
  loan->release = std::move(release);
  return buffer;
}

}  // namespace weir::detail

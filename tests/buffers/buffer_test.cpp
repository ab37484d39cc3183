#include <atomic>
#include <chrono>
#include <optional>
#include <thread>
#include <type_traits>
#include <utility>

#include <weir/weir.hpp>

#include "runtime/harness.hpp"
#include "support/support.hpp"

namespace weir::test {
namespace {

static_assert(!std::is_copy_constructible_v<Buffer>);
static_assert(std::is_nothrow_move_constructible_v<Buffer>);
static_assert(std::is_nothrow_move_assignable_v<Buffer>);

struct Free {
  void* pointer;
  std::size_t bytes;
  CUstream stream;

  bool operator==(const Free&) const = default;
};
using Frees = std::vector<Free>;

/// A user's own resource. It does not say what its memory is, and it logs its frees.
class Recording final : public MemoryResource {
 public:
  Recording(const Resource& upstream, Frees& frees) : upstream_{upstream}, frees_{frees} {}

  void* allocate(std::size_t bytes, StreamRef stream, std::size_t alignment) override {
    return upstream_.allocate(bytes, stream, alignment);
  }
  void deallocate(void* pointer, std::size_t bytes, StreamRef stream) noexcept override {
    frees_.push_back({pointer, bytes, stream.handle()});
    upstream_.deallocate(pointer, bytes, stream);
  }

 private:
  Resource upstream_;
  Frees& frees_;
};

class BufferTest : public testing::Test {
 protected:
  Resource recorded(const Resource& upstream = HostResource{}) {
    return Resource{std::make_shared<Recording>(upstream, frees)};
  }

  Reports reports;
  Frees frees;
};

TEST_F(BufferTest, AMoveHandsOverTheOneFree) {
  const Resource memory = recorded();
  std::vector<Buffer> buffers(2);
  buffers[0] = Buffer{memory, 100, no_stream};
  buffers[1] = Buffer{memory, 200, no_stream};
  const Free first{buffers[0].data(), 100, nullptr};
  const Free second{buffers[1].data(), 200, nullptr};
  buffers[1] = std::move(buffers[0]);
  EXPECT_TRUE(buffers[0].is_closed());
  buffers[1] = std::move(buffers.back());
  EXPECT_EQ(buffers[1].data(), first.pointer);
  EXPECT_TRUE(frees == Frees{second});
  buffers.clear();
  EXPECT_TRUE((frees == Frees{second, first}));
}

TEST_F(BufferTest, AClosedBufferRefusesUseAndClosesAgainHarmlessly) {
  Buffer buffer{recorded(), 100, no_stream};
  static_cast<void>(buffer.attributes());
  buffer.close();
  buffer.close();
  EXPECT_EQ(frees.size(), 1U);
  EXPECT_EQ(buffer.size(), 0U);
  EXPECT_TRUE(throws<InvalidArgument>("closed", [&] { (void)buffer.data(); }));
  EXPECT_THROW((void)buffer.attributes(), InvalidArgument);
  EXPECT_THROW(buffer.set_stream(no_stream), InvalidArgument);
  EXPECT_THROW(buffer.use_on(no_stream), InvalidArgument);
}

TEST_F(BufferTest, AnArrayCountsAndAlignsElements) {
  struct alignas(4096) Wide {
    char first;
  };
  const HostResource memory;
  const Array<std::uint32_t> words{memory, 5, no_stream};
  const Array<Wide> wide{memory, 3, no_stream};
  EXPECT_EQ(words.buffer().size(), 20U);
  EXPECT_EQ(wide.buffer().size(), 12_KiB);
  EXPECT_EQ(address_of(wide.data()) % 4096, 0U);
}

TEST_F(BufferTest, AnOwnersDeleterCanStillUseTheStream) {
  WEIR_REQUIRE_GPU();
  int word = 0;
  bool was_idle = false;
  std::optional<Stream> stream{Device{0}};
  const auto query = [&, handle = stream->handle()](const void*) { was_idle = is_idle(handle); };
  {
    Buffer buffer = Buffer::borrow(&word, sizeof word, std::shared_ptr<const void>{&word, query});
    buffer.set_stream(*stream);
    stream.reset();
  }
  EXPECT_TRUE(was_idle);
}

TEST_F(BufferTest, AdoptFreesAndBorrowDoesNot) {
  const Resource memory = recorded();
  void* pointer = memory.allocate(64, no_stream);
  const auto owner = std::make_shared<int>();
  Buffer borrowed = Buffer::borrow(pointer, 64, owner);
  EXPECT_EQ(owner.use_count(), 2);
  borrowed.close();
  EXPECT_EQ(owner.use_count(), 1);
  EXPECT_TRUE(frees.empty());
  Buffer::adopt(memory, pointer, 64, no_stream).close();
  EXPECT_TRUE((frees == Frees{{pointer, 64, nullptr}}));
  EXPECT_THROW((void)Buffer::borrow(nullptr, 1), InvalidArgument);
  EXPECT_THROW(Resource{nullptr}, InvalidArgument);
}

TEST_F(BufferTest, TheStreamOfTheFreeCanBeChangedOrGivenAtClose) {
  WEIR_REQUIRE_GPU();
  const Resource memory = recorded(DeviceResource{Device{0}});
  const Stream first{Device{0}};
  const Stream second{Device{0}};
  Buffer{memory, 1, first}.close();
  Buffer{memory, 1, first}.close(second);
  Buffer changed{memory, 1, first};
  changed.set_stream(second);
  EXPECT_EQ(changed.stream().handle(), second.handle());
  changed.close();
  ASSERT_EQ(frees.size(), 3U);
  EXPECT_EQ(frees[0].stream, first.handle());
  EXPECT_EQ(frees[1].stream, second.handle());
  EXPECT_EQ(frees[2].stream, second.handle());
}

TEST_F(BufferTest, AUsersResourceAlsoWaitsForASecondStream) {
  WEIR_REQUIRE_GPU();
  const Resource memory = recorded(DeviceResource{Device{0}});
  const Stream home{Device{0}};
  const Stream guest{Device{0}};
  Buffer shared{memory, 1_MiB, home};
  fill(shared.data(), 1_MiB, 1, guest);
  EXPECT_TRUE(Readback(shared.data(), 1_MiB, guest).all_equal(1));
  shared.use_on(guest);
  Stall stall{guest};
  Readback late{shared.data(), 1_MiB, guest};
  shared.close();
  const Buffer next{memory, 1_MiB, home};
  ASSERT_EQ(next.data(), frees.at(0).pointer);
  fill(next.data(), 1_MiB, 2, home);
  stall.release();
  EXPECT_TRUE(late.all_equal(1));
}

TEST_F(BufferTest, InAnyOrderOfDestructionThereIsOneFreeOnTheStream) {
  WEIR_REQUIRE_GPU();
  for (const int dropped : {1, 2, 3}) {
    std::optional<Resource> memory = recorded(DeviceResource{Device{0}});
    std::optional<Stream> stream{Device{0}};
    Buffer buffer{*memory, 1_KiB, *stream};
    const Free expected{buffer.data(), 1_KiB, *stream};
    if ((dropped & 1) != 0) stream.reset();
    if ((dropped & 2) != 0) memory.reset();
    fill(expected.pointer, 1_KiB, 1, expected.stream);
    Readback readback{expected.pointer, 1_KiB, expected.stream};
    buffer.close();
    EXPECT_TRUE(std::exchange(frees, {}) == Frees{expected});
    EXPECT_TRUE(readback.all_equal(1));
  }
}

TEST_F(BufferTest, RacingThreadsShareOneQuery) {
  WEIR_REQUIRE_GPU();
  const Buffer buffer{recorded(DeviceResource{Device{0}}), 1_KiB, no_stream};
  if (is_simulated()) {
    EXPECT_EQ(sim().calls("cuPointerGetAttributes"), 0U);
    // The query lasts long enough for the other threads to meet it.
    sim().before("cuPointerGetAttributes",
                 [] { std::this_thread::sleep_for(std::chrono::milliseconds{20}); });
  }
  const MemoryAttributes expected = *DeviceResource{Device{0}}.attributes();
  std::atomic<const MemoryAttributes*> first{nullptr};
  on_threads(64, [&](int) {
    const MemoryAttributes& answer = buffer.attributes();
    const MemoryAttributes* earlier = first.exchange(&answer, std::memory_order_relaxed);
    EXPECT_TRUE(answer == expected && (earlier == nullptr || earlier == &answer));
  });
  if (is_simulated()) {
    EXPECT_EQ(sim().calls("cuPointerGetAttributes"), 1U);
  }
}

TEST_F(BufferTest, AFailedQueryIsNotCached) {
  WEIR_REQUIRE_SIM();
  const Buffer buffer{recorded(DeviceResource{Device{0}}), 1_KiB, no_stream};
  sim().fail("cuPointerGetAttributes", CUDA_ERROR_UNKNOWN);
  std::atomic<int> failures{0};
  on_threads(64, [&](int) {
    try {
      EXPECT_EQ(buffer.attributes().kind, MemoryKind::device);
    } catch (const DriverError&) {
      ++failures;
    }
  });
  EXPECT_EQ(failures, 1);
  EXPECT_EQ(sim().calls("cuPointerGetAttributes"), 2U);
}

}  // namespace
}  // namespace weir::test

// Green contexts, and those of cuCtxCreate. A wrong reuse shows as a stalled stream's late write.
#include <weir/weir.hpp>

#include "plugins/driver_calls.hpp"
#include "plugins/frameworks/framework.hpp"
#include "runtime/harness.hpp"
#include "support/support.hpp"

namespace weir::test {
namespace {

class OtherContexts : public testing::Test {
 protected:
  static constexpr std::size_t size = 8_MiB;

  void SetUp() override {
    WEIR_REQUIRE_GPU();
    if (look_up("cuCtxCreate", 12050, 0) == nullptr) GTEST_SKIP() << "needs CUDA 12.5";
  }

  /// They are never destroyed, since the tests' helpers keep what they make in them.
  static CUcontext green(int which) {
    static const std::array all{make_green_context(), make_green_context()};
    return all.at(which);
  }

  /// Frees a block that has a write stalled in `first`, and then allocates in `second`.
  static void expect_order(const Resource& memory, CUcontext first, CUstream first_stream,
                           CUcontext second) {
    std::optional<Stall> stall;
    {
      const ContextScope scope{first};
      void* block = memory.allocate(size, first_stream);
      stall.emplace(first_stream);
      fill(block, size, 1, first_stream);
      memory.deallocate(block, first_stream);
    }
    const ContextScope scope{second};
    void* block = memory.allocate(size, CU_STREAM_LEGACY);
    fill(block, size, 2, CU_STREAM_LEGACY);
    stall->release();
    memory.reclaim();
    EXPECT_TRUE(Readback(block, size, CU_STREAM_LEGACY).all_equal(2)) << memory.name();
    memory.deallocate(block, CU_STREAM_LEGACY);
  }

  Reports reports;
};

TEST_F(OtherContexts, EachStream0KeepsItsOwnOrder) {
  for (const char* kind : {"device", "device,check=true", "pinned", "device-pool"}) {
    const Resource memory = make_resource(kind);
    expect_order(memory, green(0), CU_STREAM_LEGACY, primary_context());
    expect_order(memory, primary_context(), CU_STREAM_LEGACY, green(0));
    expect_order(memory, green(0), CU_STREAM_LEGACY, green(1));
  }
}

TEST_F(OtherContexts, AGreenStreamReusesItsFreesAndHandsThemOver) {
  const ContextScope scope{green(0)};
  CUstream made = nullptr;
  check(cuda().stream_create(&made, CU_STREAM_NON_BLOCKING));
  for (CUstream stream : {made, CU_STREAM_LEGACY}) {
    const DeviceResource memory{Device{0}, {.limit = size}};
    {
      const Stall stall{stream};
      for (int turn = 0; turn < 3; ++turn) Buffer{memory, size, stream}.close();
    }
    expect_order(memory, green(0), stream, primary_context());
    EXPECT_EQ(memory.statistics().handovers, 1U);
  }
  check(cuda().stream_destroy(made));
}

TEST_F(OtherContexts, ABufferOfAGreenStream0MayGoInAnotherContext) {
  const DeviceResource memory{Device{0}};
  std::optional<Buffer> buffer;
  std::optional<Stall> stall;
  {
    const ContextScope scope{green(0)};
    buffer.emplace(memory, size, CU_STREAM_LEGACY);
    stall.emplace(CU_STREAM_LEGACY);
  }
  const ContextScope primary;
  const void* address = buffer->data();
  buffer.reset();
  EXPECT_NE(Buffer(memory, size, CU_STREAM_LEGACY).data(), address);
  stall->release();
  memory.reclaim();
  memory.trim();
  EXPECT_EQ(memory.statistics().held_bytes, 0U);
}

TEST_F(OtherContexts, AStreamThatWentWithItsGreenContextStopsNoWait) {
  const DeviceResource memory{Device{0}};
  CUgreenCtx handle = nullptr;
  CUstream made = nullptr;
  {
    const ContextScope scope{make_green_context(&handle)};
    check(cuda().stream_create(&made, CU_STREAM_NON_BLOCKING));
  }
  const Stream stream = Stream::borrow(made);
  const StreamRef marked = detail::DeviceFence::mark(stream);
  memory.deallocate(memory.allocate(size, marked), marked);
  check(WEIR_CALL(cuGreenCtxDestroy, 12040, 0)(handle));
  EXPECT_TRUE(detail::reclaim_unless_capturing(memory, Device{0}));
  memory.trim();
  EXPECT_EQ(memory.statistics().held_bytes, 0U);
}

TEST_F(OtherContexts, WhatCannotBeOrderedIsRefused) {
  const DeviceResource memory{Device{0}};
  const ContextScope primary;
  for (CUstream stream : {CU_STREAM_LEGACY, CU_STREAM_PER_THREAD}) {
    memory.deallocate(memory.allocate(size, stream), stream);  // Now the fast path could serve it.
  }
  {
    const ContextScope scope{green(0)};
    EXPECT_THROW(static_cast<void>(memory.allocate(size, CU_STREAM_PER_THREAD)), NotSupported);
  }
  CUcontext other = nullptr;
  check(WEIR_CALL(cuCtxCreate, 12050, 0)(&other, nullptr, 0, 0));
  for (CUstream stream : {CU_STREAM_LEGACY, CU_STREAM_PER_THREAD}) {
    EXPECT_TRUE(throws<NotSupported>("primary context",
                                     [&] { static_cast<void>(memory.allocate(size, stream)); }));
    EXPECT_THROW(Buffer(memory, size, stream), NotSupported);
  }
  EXPECT_EQ(Buffer(memory, size, no_stream).size(), size);
  check(WEIR_CALL(cuCtxDestroy, 4000, 0)(other));
}

}  // namespace
}  // namespace weir::test

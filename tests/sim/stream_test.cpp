// Streams, events and the test helpers, on either driver.
#include <gtest/gtest-spi.h>
#include <sys/wait.h>
#include <unistd.h>

#include "sim/fixture.hpp"

namespace weir::test {
namespace {

using DriverStream = DriverTest;

TEST_F(DriverStream, AStallHoldsOneStreamUntilItIsReleased) {
  Stall stall{a};
  fill(memory, 64, 7, a);
  Readback held{memory, 64, a};
  fill(memory + 64, 64, 8, b);
  synchronize(b);
  EXPECT_FALSE(is_idle(a));
  std::thread releaser{[&] { stall.release(); }};
  EXPECT_TRUE(held.all_equal(7));
  releaser.join();
}

TEST_F(DriverStream, WorkResumesWithNoDriverCall) {
  std::atomic<bool> reached = false;
  Stall stall{a};
  check(cuda().launch_host_func(a, raise_flag, &reached));
  EXPECT_FALSE(reached);
  stall.release();
  EXPECT_TRUE(eventually(reached));
}

TEST_F(DriverStream, TheWatchdogFailsATestThatBlocks) {
  EXPECT_NONFATAL_FAILURE_ON_ALL_THREADS(
      {
        const Stall stall(a, 20);
        synchronize(a);
      },
      "stayed stalled");
}

TEST_F(DriverStream, ReadbackSeesAWrongByteInEachSample) {
  for (const std::size_t size : {std::size_t{3}, std::size_t{4099}, page - 1}) {
    for (const std::size_t wrong : {std::size_t{0}, size / 2, size - 1}) {
      fill(memory, size, 0x01020304, a);
      EXPECT_TRUE(Readback(memory, size, a).all_equal(0x01020304));
      check(cuda().memset_d8_async(address + wrong, 9, 1, a));
      EXPECT_FALSE(Readback(memory, size, a).all_equal(0x01020304)) << wrong << " of " << size;
    }
  }
}

TEST_F(DriverStream, ADestroyedHandleComesBackWithAnotherId) {
  RawStream first;
  CUstream handle = first;
  unsigned long long first_id = 0;
  check(cuda().stream_get_id(first, &first_id));
  const Stall stall{first};
  first.destroy();
  const RawStream second;
  unsigned long long second_id = 0;
  check(cuda().stream_get_id(second, &second_id));
  EXPECT_EQ(second.get(), handle);
  EXPECT_NE(second_id, first_id);
  EXPECT_TRUE(is_idle(second));
}

TEST_F(DriverStream, OnlyDefaultStreamsNeedACurrentContext) {
  std::thread{[&] {
    CUstreamCaptureStatus status{};
    EXPECT_EQ(cuda().stream_is_capturing(a, &status), CUDA_SUCCESS);
    EXPECT_EQ(cuda().stream_is_capturing(CU_STREAM_LEGACY, &status), CUDA_ERROR_INVALID_CONTEXT);
    EXPECT_EQ(cuda().stream_is_capturing(CU_STREAM_PER_THREAD, &status),
              CUDA_ERROR_INVALID_CONTEXT);
    EXPECT_EQ(cuda().event_record(event, a), CUDA_SUCCESS);
    EXPECT_EQ(cuda().stream_wait_event(b, event, 0), CUDA_SUCCESS);
  }}.join();
}

TEST_F(DriverStream, AnEventOnABlockingStreamWaitsForTheLegacyStream) {
  const RawStream blocking{0, CU_STREAM_DEFAULT};
  EXPECT_EQ(cuda().event_query(event), CUDA_SUCCESS);
  Stall stall{CU_STREAM_LEGACY};
  check(cuda().event_record(event, blocking));
  EXPECT_EQ(cuda().event_query(event), CUDA_ERROR_NOT_READY);
  stall.release();
  EXPECT_EQ(cuda().event_synchronize(event), CUDA_SUCCESS);
}

TEST_F(DriverStream, ElapsedTimeNeedsTimedEventsThatAreComplete) {
  CUevent timed = nullptr;
  check(cuda().event_create(&timed, CU_EVENT_DEFAULT));
  float ms = -1;
  EXPECT_EQ(cuda().event_elapsed_time(&ms, timed, timed), CUDA_ERROR_INVALID_HANDLE);
  Stall stall{a};
  check(cuda().event_record(event, a));
  check(cuda().event_record(timed, a));
  EXPECT_EQ(cuda().event_elapsed_time(&ms, timed, timed), CUDA_ERROR_NOT_READY);
  stall.release();
  synchronize(a);
  EXPECT_EQ(cuda().event_elapsed_time(&ms, event, timed), CUDA_ERROR_INVALID_HANDLE);
  EXPECT_EQ(cuda().event_elapsed_time(&ms, timed, timed), CUDA_SUCCESS);
  EXPECT_EQ(ms, 0);
  check(cuda().event_destroy(timed));
}

TEST_F(DriverStream, ThreadsWorkSideBySide) {
  std::vector<std::thread> threads;
  for (std::size_t index = 0; index < 4; ++index) {
    threads.emplace_back([part = memory + 4096 * index] {
      for (std::uint32_t round = 0; round < 100; ++round) {
        const RawStream stream;
        Stall stall{stream};
        fill(part, 4096, round, stream);
        order_after(CU_STREAM_PER_THREAD, stream);
        Readback readback{part, 4096, CU_STREAM_PER_THREAD};
        stall.release();
        EXPECT_TRUE(readback.all_equal(round));
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
}

TEST_F(DriverStream, AForkedChildCannotAllocate) {
  fill(memory, 64, 1, a);
  const pid_t child = fork();
  if (child == 0) {
    CUdeviceptr block = 0;
    _exit(cuda().mem_alloc(&block, 64));
  }
  int status = 0;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(WEXITSTATUS(status), CUDA_ERROR_NOT_INITIALIZED);
  EXPECT_TRUE(Readback(memory, 64, a).all_equal(1));
}

TEST(DriverReset, GivesANewIdAndKeepsVirtualMemory) {
  WEIR_REQUIRE_GPU();
  const ContextScope scope;
  CUcontext context = current_context();
  const auto handle = create_page();
  const Mapping mapping{handle};
  check(cuda().mem_release(handle));
  fill(mapping.data(), 64, 5, nullptr);
  synchronize(nullptr);
  unsigned long long before = 0;
  unsigned long long after = 0;
  check(cuda().ctx_get_id(context, &before));

  check(cuda().primary_ctx_reset(0));
  CUstreamCaptureStatus status{};
  EXPECT_EQ(cuda().ctx_get_id(context, &after), CUDA_ERROR_CONTEXT_IS_DESTROYED);
  EXPECT_EQ(cuda().stream_is_capturing(nullptr, &status), CUDA_ERROR_CONTEXT_IS_DESTROYED);
  EXPECT_EQ(primary_context(), context);
  check(cuda().ctx_get_id(context, &after));
  EXPECT_NE(after, before);
  EXPECT_TRUE(Readback(mapping.data(), 64, nullptr).all_equal(5));
}

}  // namespace
}  // namespace weir::test

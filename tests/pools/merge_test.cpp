// Pinned extents that fit no request are merged.
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <random>
#include <vector>

#include <weir/weir.hpp>

#include "pools/pages/linux_memory.hpp"
#include "resources/check_invariants.hpp"
#include "resources/config/kinds.hpp"
#include "runtime/harness.hpp"
#include "support/support.hpp"

namespace weir::test {
namespace {

class Merge : public testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    WEIR_REQUIRE_GPU();
    if (!detail::can_move_pages(detail::OnFork::share)) GTEST_SKIP() << "needs Linux 5.13";
  }

  static Resource make(const std::string& settings = "") {
    return GetParam() ? detail::make_pinned_for_frameworks(settings)
                      : make_resource("pinned," + settings);
  }
  static void leave_extents(const Resource& memory, std::size_t count, std::size_t size) {
    std::vector<Buffer> blocks;
    while (blocks.size() < count) blocks.emplace_back(memory, size, no_stream);
  }
};

INSTANTIATE_TEST_SUITE_P(, Merge, testing::Bool(),
                         [](const auto& kind) { return kind.param ? "shared" : "private"; });

TEST_P(Merge, ALargerBlockTakesIdleExtentsWithNoWait) {
  const Resource memory = make("limit=64MiB");
  const Stream stalled{Device{0}};
  const Stream stream{Device{0}};
  leave_extents(memory, 4, 4_MiB);
  for (const std::size_t size : {10_MiB, 22_MiB, 64_MiB}) {
    Stall stall{stalled};
    const Buffer block{memory, size, no_stream};
    stall.release();
    EXPECT_EQ(memory.statistics().peak_held_bytes, std::max(size, 16_MiB));
    // One copy spans all its pieces.
    std::memset(block.data(), 1, size);
    const Buffer on_gpu{DeviceResource{Device{0}}, size, stream};
    const ContextScope scope;
    check(cuda().memcpy_async(address_of(on_gpu.data()), address_of(block.data()), size, stream));
    EXPECT_TRUE(Readback(on_gpu.data(), size, stream).all_equal(0x01010101));
  }
  detail::check_heap_invariants(memory);
  memory.trim();
  EXPECT_EQ(memory.statistics().held_bytes, 0U);
  if (is_simulated()) {
    EXPECT_EQ(sim().live().host_bytes, 0U);
  }
}

TEST_P(Merge, AnExtentWithALiveBlockOrQueuedWorkStays) {
  const Resource memory = make();
  const Stream stream{Device{0}};
  leave_extents(memory, 2, 4_MiB);
  const Buffer live{memory, 2_MiB, no_stream};
  *live.data<int>() = 7;
  Buffer busy{memory, 4_MiB, stream};
  fill(busy.data(), 4_MiB, 3, stream);
  Stall stall{stream};
  Readback late{busy.data(), 4_MiB, stream};
  busy.close();
  const Buffer larger{memory, 8_MiB, no_stream};
  std::memset(larger.data(), 9, 8_MiB);
  stall.release();
  EXPECT_TRUE(late.all_equal(3));
  EXPECT_EQ(*live.data<int>(), 7);
}

TEST_P(Merge, StepsOfRandomLengthHoldLittleMoreThanTheLongest) {
  for (const unsigned seed : {1U, 2U, 3U}) {
    const Resource memory = make();
    std::mt19937 random{seed};
    for (int step = 0; step < 10; ++step) {
      const std::size_t size = 2_MiB + random() % 6_MiB;
      std::vector<Buffer> saved;
      for (int layer = 0; layer < 6; ++layer) {
        for (const std::size_t width : {1U, 1U, 3U, 1U, 4U})
          saved.emplace_back(memory, width * size, no_stream);
      }
    }
    const Statistics figures = memory.statistics();
    EXPECT_LE(figures.peak_held_bytes, figures.peak_live_bytes * 5 / 4) << "seed " << seed;
    detail::check_heap_invariants(memory);
  }
}

TEST_P(Merge, BlocksThatAreFreedAfterOtherStreamsJoinTheirNeighbours) {
  const Stream stream{Device{0}};
  for (const std::size_t largest : {1_MiB, 4_MiB}) {
    const Resource memory = make();
    std::mt19937 random{1};
    std::vector<Buffer> live(9);
    for (std::size_t turn = 0; turn < 1000; ++turn) {
      Buffer& block = live[turn % live.size()];
      block = Buffer{memory, largest / 4 + random() % (largest / 4 * 3), no_stream};
      block.use_on(stream);
      stream.synchronize();
    }
    const Statistics figures = memory.statistics();
    EXPECT_LE(figures.peak_held_bytes, 2 * figures.peak_live_bytes);
  }
}

TEST_P(Merge, MemoryUnderQueuedWorkIsNotTakenForStale) {
  const Resource memory = make();
  const Stream stream{Device{0}};
  const Stall stall{stream};
  for (int block = 0; block < 20; ++block) Buffer{memory, 32_MiB, no_stream}.use_on(stream);
  EXPECT_EQ(memory.statistics().held_bytes, 640_MiB);
}

TEST_P(Merge, ABlockThatKeepsGrowingLeavesFewRegistrations) {
  if (!is_simulated()) GTEST_SKIP() << "needs the simulated driver";
  const Resource memory = make();
  for (std::size_t size = 2_MiB; size <= 80_MiB; size += 2_MiB) {
    leave_extents(memory, 1, size);
    ASSERT_LE(sim().live().host_bytes, 6 * memory.statistics().held_bytes);
  }
}

TEST_P(Merge, AFailedCallLosesNothing) {
  if (!is_simulated()) GTEST_SKIP() << "needs the simulated driver";
  Reports reports;
  for (const CUresult code : {CUDA_ERROR_OUT_OF_MEMORY, CUDA_ERROR_UNKNOWN}) {
    for (std::size_t nth = 1;; ++nth) {
      const Resource memory = make();
      leave_extents(memory, 3, 2_MiB);
      sim().fail(sim::any_call, code, nth);
      try {
        leave_extents(memory, 1, 8_MiB);
        memory.trim();
      } catch (const Error&) {  // What follows shows that the heap is whole.
      }
      const bool is_last = sim().failure_pending();
      sim().clear_failures();
      std::memset(Buffer{memory, 10_MiB, no_stream}.data(), 1, 10_MiB);
      memory.trim();
      ASSERT_EQ(memory.statistics().held_bytes, 0U) << nth;
      ASSERT_EQ(sim().live().host_bytes, 0U) << nth;
      if (is_last) break;
    }
  }
  reports.take();
}

TEST_P(Merge, OnlyTheFrameworksMemoryIsReadByAForkedChild) {
  const Resource memory = make();
  leave_extents(memory, 2, 2_MiB);
  const Buffer block{memory, 6_MiB, no_stream};
  std::memset(block.data(), 5, 6_MiB);
  const pid_t child = fork();
  if (child == 0) {
    std::array<unsigned char, 6_MiB / 4_KiB> resident{};
    const bool is_mapped = mincore(block.data(), 6_MiB, resident.data()) == 0;
    _exit(is_mapped ? block.data<char>()[0] + block.data<char>()[6_MiB - 1] : 0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  ASSERT_TRUE(WIFEXITED(status));
  EXPECT_EQ(WEXITSTATUS(status), GetParam() ? 10 : 0);
}

}  // namespace
}  // namespace weir::test

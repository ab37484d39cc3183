// What a free waits for, and what it must not hold up.
#include <chrono>
#include <thread>

#include "plugins/preload/fixture.hpp"

namespace weir::test {
namespace {

/// Whether `call` returns only after `stream`, which another thread lets go on, has run.
bool waits_for(CUstream stream, const std::function<void()>& call) {
  Stall stall{stream};
  std::atomic<bool> is_released{false};
  const std::jthread releaser{[&] {
    std::this_thread::sleep_for(std::chrono::milliseconds{50});
    is_released = true;
    stall.release();
  }};
  call();
  return is_released;
}

void free_on_this_thread(CUdeviceptr address) {
  const ContextScope scope;
  EXPECT_EQ(cuda().mem_free(address), CUDA_SUCCESS);
}

TEST_F(LikeTheDriver, AFreeWaitsForEveryStream) {
  RawStream stream;
  const CUdeviceptr neighbour = allocate(1);
  for (const std::size_t bytes : {1_KiB, 8_MiB}) {
    const CUdeviceptr address = allocate(bytes);
    EXPECT_TRUE(waits_for(stream, [&] {
      fill(pointer_to(address), bytes, 1, stream);
      check(cuda().mem_free(address));
    }));
  }
  check(cuda().mem_free(neighbour));
}

TEST_F(LikeTheDriver, AFreeWaitsForAPeerThatHasAccess) {
  WEIR_REQUIRE_PEERS();
  const CUdeviceptr address = allocate(4_MiB);
  RawStream on_peer{1};
  {
    const ContextScope peer{1};
    check(cuda().ctx_enable_peer_access(primary_context(0), 0));
  }
  EXPECT_TRUE(waits_for(on_peer, [&] {
    fill(pointer_to(address), 4_MiB, 1, on_peer);
    check(cuda().mem_free(address));
  }));
  const ContextScope peer{1};
  check(cuda().ctx_disable_peer_access(primary_context(0)));
}

TEST_F(LikeTheDriver, AFreeInRelaxedModeWaitsAndSparesACapture) {
  RawStream captured;
  RawStream busy;
  const CUdeviceptr address = allocate(1_MiB);
  RawCapture capture{captured};
  {
    const RelaxedScope relaxed;
    const CUdeviceptr during = allocate(1_MiB);
    EXPECT_FALSE(is_weirs(during));
    EXPECT_TRUE(waits_for(busy, [&] { check(cuda().mem_free(address)); }));
    check(cuda().mem_free(during));
  }
  EXPECT_EQ(capture.end(), CUDA_SUCCESS);
  const CUdeviceptr after = allocate(1_MiB);
  EXPECT_EQ(is_weirs(after), is_preloaded());
  check(cuda().mem_free(after));
}

TEST_F(LikeTheDriver, AFreeBesideACaptureNeedsNoMemory) {
  WEIR_REQUIRE_SIM();
  if (!in_child({"WEIR_SIM_DEVICE_MIB=64"})) return;
  RawStream captured;
  std::vector<CUdeviceptr> blocks;
  for (CUdeviceptr address = 0; cuda().mem_alloc(&address, 2_MiB) == CUDA_SUCCESS;)
    blocks.push_back(address);
  ASSERT_FALSE(blocks.empty());
  RawCapture capture{captured};
  const RelaxedScope relaxed;
  for (const CUdeviceptr address : blocks) EXPECT_EQ(cuda().mem_free(address), CUDA_SUCCESS);
  EXPECT_EQ(capture.end(), CUDA_SUCCESS);
}

TEST_F(LikeTheDriver, TwoFreesBesideACaptureNeedNoMemory) {
  WEIR_REQUIRE_SIM();
  if (!in_child({})) return;
  RawStream captured;
  RawStream busy;
  const std::array blocks{allocate(1_MiB), allocate(1_MiB)};
  sim().set_device_memory(0, sim().live().device_bytes);
  RawCapture capture{captured, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL};
  EXPECT_TRUE(waits_for(busy, [&] {
    const std::jthread first{free_on_this_thread, blocks[0]};
    const std::jthread second{free_on_this_thread, blocks[1]};
  }));
  EXPECT_EQ(capture.end(), CUDA_SUCCESS);
}

TEST_F(Preloaded, AFreeBesideACaptureWaitsForTheProgramsOwnContext) {
  RawStream captured;
  const CUdeviceptr address = allocate(1_MiB);
  CUcontext own = nullptr;
  check(WEIR_CALL(cuCtxCreate, 12050, 0)(&own, nullptr, 0, 0));
  CUstream busy = nullptr;
  check(cuda().stream_create(&busy, CU_STREAM_NON_BLOCKING));
  RawCapture capture{captured, CU_STREAM_CAPTURE_MODE_RELAXED};
  EXPECT_TRUE(waits_for(busy, [&] { check(cuda().mem_free(address)); }));
  EXPECT_EQ(capture.end(), CUDA_SUCCESS);
  check(cuda().stream_destroy(busy));
  check(WEIR_CALL(cuCtxDestroy, 4000, 0)(own));
}

TEST_F(Preloaded, AFreeDoesNotSynchronizeAGpuThatMayHaveJoinedACapture) {
  WEIR_REQUIRE_SIM();
  const CUdeviceptr address = allocate(1_MiB);
  RawStream on_other_gpu{1};
  RawCapture capture{on_other_gpu, CU_STREAM_CAPTURE_MODE_RELAXED};
  sim().before("cuCtxSynchronize", [] { ADD_FAILURE() << "this would break such a capture"; });
  check(cuda().mem_free(address));
  sim().before("cuCtxSynchronize", {});
  EXPECT_EQ(capture.end(), CUDA_SUCCESS);
}

TEST_F(Preloaded, ACaptureBeginsThoughTheWaitsOfFreesOverlap) {
  WEIR_REQUIRE_SIM();
  if (!in_child({})) return;
  RawStream stream;
  std::atomic<int> waits{0};
  // Each wait lasts until the next has begun, for as long as that can happen.
  sim().before("cuCtxSynchronize", [&] {
    const int own = ++waits;
    for (int step = 0; step < 200 && waits == own; ++step)
      std::this_thread::sleep_for(std::chrono::milliseconds{1});
  });
  constexpr int most = 2000;
  std::atomic<bool> has_begun{false};
  const auto keep_freeing = [&] {
    const ContextScope scope;
    while (!has_begun && waits < most) free_on_this_thread(allocate(1_KiB));
  };
  std::optional<RawCapture> capture;
  {
    const std::jthread first{keep_freeing};
    const std::jthread second{keep_freeing};
    EXPECT_TRUE(eventually([&] { return waits > 2; }));
    capture.emplace(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
    has_begun = true;
  }
  sim().before("cuCtxSynchronize", {});
  EXPECT_LT(waits, most);
  EXPECT_EQ(capture->end(), CUDA_SUCCESS);
}

TEST_F(Preloaded, AFreeOnAGreenStreamFollowsItsWorkWithNoWait) {
  RawStream stream;
  const CUdeviceptr first = allocate_on(stream, 4_MiB);
  synchronize(stream);
  CUstream green = nullptr;
  {
    const ContextScope scope{make_green_context()};
    check(cuda().stream_create(&green, CU_STREAM_NON_BLOCKING));
  }
  Stall stall{green};
  check(cuda().mem_free_async(first, green));
  const CUdeviceptr second = allocate_on(stream, 4_MiB);
  EXPECT_NE(second, first);
  stall.release();
  synchronize(green);
  check(cuda().mem_free(second));
  check(cuda().stream_destroy(green));
}

}  // namespace
}  // namespace weir::test

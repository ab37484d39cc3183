#include <thread>

#include <weir/resources/regions.hpp>

#include "plugins/preload/fixture.hpp"

namespace weir::test {
namespace {

CUmemoryPool make_pool(std::size_t largest_size = 0, unsigned short usage = 0) {
  CUmemPoolProps properties{.allocType = CU_MEM_ALLOCATION_TYPE_PINNED};
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties.maxSize = largest_size;
  properties.usage = usage;
  CUmemoryPool pool = nullptr;
  check(cuda().mem_pool_create(&pool, &properties));
  return pool;
}

cuuint64_t pool_attribute(CUmemoryPool pool, CUmemPool_attribute attribute) {
  cuuint64_t value = 0;
  check(cuda().mem_pool_get_attribute(pool, attribute, &value));
  return value;
}

TEST_F(LikeTheDriver, AllocationsAreAlignedForTextures) {
  std::vector<CUdeviceptr> all;
  for (const std::size_t bytes : {std::size_t{1}, std::size_t{256}, 700_KiB + 1, 3_MiB + 256}) {
    for (int twice = 0; twice < 2; ++twice) {
      EXPECT_EQ(all.emplace_back(allocate(bytes)) % 512, 0U);
      EXPECT_EQ(is_weirs(all.back()), is_preloaded());
    }
  }
  for (const CUdeviceptr address : all) check(cuda().mem_free(address));
}

TEST_F(LikeTheDriver, APitchIsAMultipleOfTheTextureAlignment) {
  const auto allocate_pitched = WEIR_CALL(cuMemAllocPitch, 3020, 0);
  CUdeviceptr address = 0;
  std::size_t pitch = 0;
  for (const auto& [width, expected] : {std::pair{4U, 512U}, {512, 512}, {100'001, 100'352}}) {
    check(allocate_pitched(&address, &pitch, width, 7, 4));
    EXPECT_EQ(pitch, expected);
    EXPECT_EQ(range_of(address).second, 7 * pitch);
    EXPECT_EQ(is_weirs(address), is_preloaded());
    check(cuda().mem_free(address));
  }
  EXPECT_EQ(allocate_pitched(&address, &pitch, 64, 7, 3), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(allocate_pitched(&address, &pitch, 0, 7, 4), CUDA_ERROR_INVALID_VALUE);
}

TEST_F(LikeTheDriver, MistakesGetTheirCodes) {
  CUdeviceptr address = 0;
  EXPECT_EQ(cuda().mem_alloc(&address, 0), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuda().mem_alloc(nullptr, 1), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuda().mem_alloc(&address, 4096_GiB), CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_EQ(cuda().mem_free(0), CUDA_SUCCESS);
  std::thread{[&] { EXPECT_EQ(cuda().mem_alloc(&address, 1), CUDA_ERROR_INVALID_CONTEXT); }}.join();

  const CUdeviceptr first = allocate(1_KiB);
  const CUdeviceptr second = allocate(1_KiB);
  EXPECT_EQ(cuda().mem_free(first + 512), CUDA_ERROR_INVALID_VALUE);
  check(cuda().mem_free(first));
  EXPECT_EQ(cuda().mem_free(first), CUDA_ERROR_INVALID_VALUE);
  RawStream stream;
  fill(pointer_to(second), 1_KiB, 5, stream);
  EXPECT_TRUE(Readback(pointer_to(second), 1_KiB, stream).all_equal(5));
  std::thread{[&] { EXPECT_EQ(cuda().mem_free(second), CUDA_SUCCESS); }}.join();
}

TEST_F(LikeTheDriver, AGlobalCaptureRefusesPlainCalls) {
  RawStream stream;
  CUdeviceptr address = allocate(1_MiB);
  RawCapture first{stream};
  EXPECT_EQ(cuda().mem_free(address), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  EXPECT_EQ(first.end(), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  check(cuda().mem_free(address));
  RawCapture second{stream};
  EXPECT_EQ(cuda().mem_alloc(&address, 1), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  EXPECT_EQ(second.end(), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

TEST_F(LikeTheDriver, ACaptureAllocatesItsOwnMemoryAndFreesNoOther) {
  RawStream stream;
  const CUdeviceptr older = allocate_on(stream, 1_MiB);
  RawCapture capture{stream};
  const CUdeviceptr inside = allocate_on(stream, 1_MiB);
  EXPECT_FALSE(is_weirs(inside));
  fill(pointer_to(inside), 1_MiB, 1, stream);
  check(cuda().mem_free_async(inside, stream));
  EXPECT_EQ(cuda().mem_free_async(older, stream), CUDA_ERROR_INVALID_VALUE);
  ASSERT_EQ(capture.end(), CUDA_SUCCESS);
  RawExec{capture.graph()}.launch(stream);
  check(cuda().mem_free_async(older, stream));
  synchronize(stream);
}

TEST_F(LikeTheDriver, StreamOrderedMemoryIsNotReusedUnderItsWork) {
  RawStream slow;
  RawStream quick;
  const CUdeviceptr first = allocate_on(slow, 4_MiB);
  EXPECT_EQ(is_weirs(first), is_preloaded());
  Stall stall{slow};
  fill(pointer_to(first), 4_MiB, 1, slow);
  check(cuda().mem_free_async(first, slow));
  const CUdeviceptr second = allocate_on(quick, 4_MiB);
  fill(pointer_to(second), 4_MiB, 2, quick);
  stall.release();
  synchronize(slow);
  EXPECT_TRUE(Readback(pointer_to(second), 4_MiB, quick).all_equal(2));
  check(cuda().mem_free(second));
}

TEST_F(LikeTheDriver, ANullStreamIsThatOfTheEntryPoint) {
  constexpr cuuint64_t per_thread = CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
  CUdeviceptr first = 0;
  check(WEIR_CALL(cuMemAllocAsync, 11020, per_thread)(&first, 1_MiB, nullptr));
  EXPECT_EQ(is_weirs(first), is_preloaded());
  check(WEIR_CALL(cuMemFreeAsync, 11020, per_thread)(first, nullptr));
  // Beside this capture, the legacy stream would refuse all work.
  check(WEIR_CALL(cuStreamBeginCapture, 10010, per_thread)(nullptr, CU_STREAM_CAPTURE_MODE_GLOBAL));
  check(WEIR_CALL(cuMemAllocAsync, 11020, per_thread)(&first, 1_MiB, nullptr));
  EXPECT_FALSE(is_weirs(first));
  check(WEIR_CALL(cuMemFreeAsync, 11020, per_thread)(first, nullptr));
  CUgraph graph = nullptr;
  check(WEIR_CALL(cuStreamEndCapture, 10000, per_thread)(nullptr, &graph));
  check(cuda().graph_destroy(graph));
  first = allocate_on(nullptr, 1_MiB);
  EXPECT_EQ(is_weirs(first), is_preloaded());
  check(cuda().mem_free_async(first, nullptr));
  check(cuda().ctx_synchronize());
}

TEST_F(LikeTheDriver, APoolCountsItsOwnBlocks) {
  RawStream stream;
  const CUmemoryPool pool = make_pool();
  std::array<CUdeviceptr, 2> blocks{};
  for (CUdeviceptr& block : blocks)
    check(cuda().mem_alloc_from_pool_async(&block, 4_MiB, pool, stream));
  const CUdeviceptr of_default = allocate_on(stream, 1_MiB);
  EXPECT_EQ(is_weirs(blocks[0]), is_preloaded());
  EXPECT_EQ(attribute_of(blocks[0], CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE), address_of(pool));
  EXPECT_EQ(attribute_of(blocks[0], CU_POINTER_ATTRIBUTE_CONTEXT), 0U);
  EXPECT_EQ(attribute_of(blocks[0], CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE), 0U);
  check(cuda().mem_free_async(blocks[1], stream));
  synchronize(stream);
  EXPECT_EQ(pool_attribute(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT), 4_MiB);
  EXPECT_EQ(pool_attribute(pool, CU_MEMPOOL_ATTR_USED_MEM_HIGH), 8_MiB);
  EXPECT_GE(pool_attribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT), 4_MiB);
  cuuint64_t value = 0;
  check(cuda().mem_pool_set_attribute(pool, CU_MEMPOOL_ATTR_USED_MEM_HIGH, &value));
  EXPECT_LE(pool_attribute(pool, CU_MEMPOOL_ATTR_USED_MEM_HIGH), 4_MiB);
  EXPECT_GE(pool_attribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH), 8_MiB);
  value = 1_GiB;
  check(cuda().mem_pool_set_attribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &value));
  EXPECT_EQ(pool_attribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD), 1_GiB);

  check(cuda().mem_pool_destroy(pool));
  for (const CUdeviceptr block : {blocks[0], of_default})
    check(cuda().mem_free_async(block, stream));
  synchronize(stream);
}

TEST_F(LikeTheDriver, AResetEndsPlainMemoryAndKeepsThatOfPools) {
  if (!in_child()) return;
  const CUdeviceptr plain = allocate(64_MiB);
  const CUdeviceptr ordered = allocate_on(nullptr, 1_MiB);
  fill(pointer_to(ordered), 1_MiB, 3, CU_STREAM_LEGACY);
  check(cuda().ctx_synchronize());
  check(cuda().primary_ctx_reset(0));
  EXPECT_LE(heap().statistics().held_bytes, 2_MiB);
  check(cuda().ctx_set_current(primary_context()));
  EXPECT_EQ(cuda().mem_free(plain), CUDA_ERROR_INVALID_VALUE);
  EXPECT_TRUE(Readback(pointer_to(ordered), 1_MiB, CU_STREAM_LEGACY).all_equal(3));
  check(cuda().mem_free_async(ordered, nullptr));
  const CUdeviceptr again = allocate(64_MiB);
  EXPECT_EQ(is_weirs(again), is_preloaded());
  check(cuda().mem_free(again));
}

TEST_F(LikeTheDriver, ThreadsNeverGetTheSameMemory) {
  on_threads(4, [](int thread) {
    const ContextScope scope;
    RawStream stream;
    for (std::size_t round = 1; round <= 20; ++round) {
      const std::size_t bytes = round * 50_KiB;
      const CUdeviceptr address = round % 2 == 0 ? allocate(bytes) : allocate_on(stream, bytes);
      fill(pointer_to(address), bytes, thread, stream);
      Readback readback{pointer_to(address), bytes, stream};
      check(round % 2 == 0 ? cuda().mem_free(address) : cuda().mem_free_async(address, stream));
      EXPECT_TRUE(readback.all_equal(thread));
    }
  });
}

TEST_F(Preloaded, WhatWeirCannotServeStaysWithTheDriver) {
  RawStream stream;
  CUdeviceptr address = 0;
  const CUmemoryPool bounded = make_pool(64_MiB);
  check(cuda().mem_alloc_from_pool_async(&address, 1_MiB, bounded, stream));
  EXPECT_FALSE(is_weirs(address));
  check(cuda().mem_free_async(address, stream));
  synchronize(stream);
  check(cuda().mem_pool_destroy(bounded));

  const CUdeviceptr of_primary = allocate(1_MiB);
  CUcontext own = nullptr;
  check(WEIR_CALL(cuCtxCreate, 12050, 0)(&own, nullptr, 0, 0));
  address = allocate(1_MiB);
  EXPECT_FALSE(is_weirs(address));
  check(cuda().mem_free(address));
  check(cuda().mem_free_async(of_primary, nullptr));
  check(WEIR_CALL(cuCtxDestroy, 4000, 0)(own));
}

TEST_F(Preloaded, APoolForDecompressionIsServedOnlyWhereThatMeansNothing) {
  WEIR_REQUIRE_SIM();
  for (const int algorithms : {0, 1}) {
    sim().set_attribute(0, CU_DEVICE_ATTRIBUTE_MEM_DECOMPRESS_ALGORITHM_MASK, algorithms);
    const CUmemoryPool pool = make_pool(0, CU_MEM_POOL_CREATE_USAGE_HW_DECOMPRESS);
    CUdeviceptr address = 0;
    check(cuda().mem_alloc_from_pool_async(&address, 1_MiB, pool, nullptr));
    EXPECT_EQ(is_weirs(address), algorithms == 0);
    check(cuda().mem_free_async(address, nullptr));
    check(cuda().mem_pool_destroy(pool));
  }
}

TEST_F(Preloaded, AFreeOnAnotherGpuFollowsThatOnesDefaultStream) {
  WEIR_REQUIRE_PEERS();
  const CUdeviceptr first = allocate_on(nullptr, 4_MiB);
  check(cuda().ctx_synchronize());
  check(cuda().ctx_set_current(primary_context(1)));
  Stall stall{CU_STREAM_LEGACY};
  fill(pointer_to(first), 4_MiB, 1, CU_STREAM_LEGACY);
  check(cuda().mem_free_async(first, nullptr));
  check(cuda().ctx_set_current(primary_context(0)));
  const CUdeviceptr second = allocate_on(nullptr, 4_MiB);
  EXPECT_NE(second, first);
  check(cuda().mem_free_async(second, nullptr));
}

TEST_F(Preloaded, IdleMemoryCountsAsFreeWithinTheLimit) {
  std::size_t free = 0;
  std::size_t total = 0;
  heap().set_limit(256_MiB);
  const CUdeviceptr live = allocate(64_MiB);
  check(cuda().mem_free(allocate(128_MiB)));
  check(cuda().mem_get_info(&free, &total));
  EXPECT_EQ(std::pair(free, total), std::pair(192_MiB, 256_MiB));
  check(cuda().mem_free(allocate(free)));

  Reports reports;
  CUdeviceptr address = 0;
  for (int twice = 0; twice < 2; ++twice)
    EXPECT_EQ(cuda().mem_alloc(&address, free + 1), CUDA_ERROR_OUT_OF_MEMORY);
  const std::vector<std::string> messages = reports.take();
  ASSERT_EQ(messages.size(), 1U);
  EXPECT_TRUE(mentions(messages[0], "limit of 256.00 MiB"));
  check(cuda().mem_free(live));
}

TEST_F(Preloaded, TheLastFreesOfADeadStreamServeAFullHeap) {
  heap().set_limit(1_GiB);
  RawStream stream;
  for (int round = 0; round < 100; ++round)
    check(cuda().mem_free_async(allocate_on(stream, 8_MiB), stream));
  stream.destroy();
  check(cuda().mem_free(allocate(1_GiB)));
}

TEST_F(Preloaded, TheDriverGetsIdleMemoryBeforeItFails) {
  WEIR_REQUIRE_SIM();
  sim().set_device_memory(0, sim().live().device_bytes + 1_GiB);
  std::size_t before = 0;
  std::size_t after = 0;
  check(cuda().mem_get_info(&before, nullptr));
  check(cuda().mem_free(allocate(768_MiB)));
  check(cuda().mem_get_info(&after, nullptr));
  EXPECT_EQ(after, before);
  CUmemAllocationProp properties{.type = CU_MEM_ALLOCATION_TYPE_PINNED};
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  CUmemGenericAllocationHandle page = 0;
  check(cuda().mem_create(&page, 768_MiB, &properties, 0));
  check(cuda().mem_release(page));
}

TEST_F(Preloaded, TrimmingAPoolGivesMemoryBack) {
  RawStream stream;
  const CUmemoryPool pool = make_pool();
  CUdeviceptr address = 0;
  check(cuda().mem_alloc_from_pool_async(&address, 128_MiB, pool, stream));
  check(cuda().mem_free_async(address, stream));
  synchronize(stream);
  check(cuda().mem_pool_trim_to(pool, 64_MiB));
  EXPECT_EQ(heap().statistics().held_bytes, 64_MiB);
  check(cuda().mem_pool_destroy(pool));
}

TEST_F(Preloaded, ALibrarysMemoryDoesNotSleepWithARegion) {
  CUdeviceptr address = 0;
  {
    const Region region{"weights"};
    address = allocate(4_MiB);
  }
  sleep({"weights"});
  EXPECT_EQ(heap().statistics().asleep_bytes, 0U);
  wake({"weights"});
  check(cuda().mem_free(address));
}

TEST_F(Preloaded, AFreeAfterAFaultGivesTheFault) {
  WEIR_REQUIRE_SIM();
  if (!in_child()) return;
  const CUdeviceptr address = allocate(1_KiB);
  sim().inject_fatal_fault(0);
  EXPECT_EQ(cuda().mem_free(address), CUDA_ERROR_ILLEGAL_ADDRESS);
  CUdeviceptr another = 0;
  EXPECT_EQ(cuda().mem_alloc(&another, 1_KiB), CUDA_ERROR_ILLEGAL_ADDRESS);
  check(cuda().primary_ctx_reset(0));
  check(cuda().ctx_set_current(primary_context()));
}

TEST_F(Preloaded, AHeapOfExtentsDoesNotLoseOneToABadFreeOrAReset) {
  if (!in_child({"WEIR_CONF=stitch=false"})) return;
  const CUdeviceptr first = allocate(1_KiB);
  const CUdeviceptr second = allocate(1_KiB);
  EXPECT_EQ(range_of(second), std::pair(second, 1_KiB));
  check(cuda().mem_free(first));
  EXPECT_EQ(cuda().mem_free(first), CUDA_ERROR_INVALID_VALUE);
  fill(pointer_to(second), 1_KiB, 1, CU_STREAM_LEGACY);
  check(cuda().primary_ctx_reset(0));
  check(cuda().ctx_set_current(primary_context()));
  Reports reports;
  check(cuda().mem_free(allocate(1_KiB)));
  EXPECT_TRUE(mentions(reports.take().at(0), "CUDA's allocator takes over"));
}

}  // namespace
}  // namespace weir::test

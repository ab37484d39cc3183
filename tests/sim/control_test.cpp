// The switches of the simulated driver, and what it costs at scale.
#include <sys/resource.h>
#include <unistd.h>

#include "sim/fixture.hpp"

namespace weir::test {
namespace {

using SimControl = SimTest;

TEST_F(SimControl, CountsAndFailsCallsButNotThoseOfHelpers) {
  sim().reset();
  sim().fail("cuEventRecord", CUDA_ERROR_UNKNOWN, 2);
  order_after(b, a);
  EXPECT_EQ(sim().calls(), 0);
  EXPECT_EQ(cuda().event_record(event, a), CUDA_SUCCESS);
  EXPECT_TRUE(sim().failure_pending());
  EXPECT_EQ(cuda().event_record(event, a), CUDA_ERROR_UNKNOWN);
  EXPECT_FALSE(sim().failure_pending());
  sim().fail(weir::sim::any_call, CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_EQ(cuda().event_query(event), CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_EQ(sim().calls("cuEventRecord"), 2);
  EXPECT_EQ(sim().calls(), 3);
  EXPECT_THROW(sim().calls("cuEventRecrod"), std::invalid_argument);
}

TEST_F(SimControl, AHookCanBeginACaptureJustBeforeACall) {
  std::optional<RawCapture> capture;
  sim().before("cuEventRecord", [&] {
    capture.emplace(a);
    sim().before("cuEventRecord", {});
  });
  check(cuda().event_record(event, a));
  EXPECT_EQ(cuda().event_query(event), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

TEST_F(SimControl, APageIsHeldUntilItsLastMappingGoes) {
  const auto before = sim().live();
  sim().set_device_memory(0, before.device_bytes + page);
  {
    const auto handle = create_page();
    const Mapping mapping{handle};
    EXPECT_EQ(sim().live().handles, before.handles + 1);
    check(cuda().mem_release(handle));
    EXPECT_EQ(sim().live().mappings, before.mappings + 1);
    EXPECT_EQ(sim().live().device_bytes, before.device_bytes + page);
    EXPECT_THROW(create_page(), std::runtime_error);
  }
  EXPECT_EQ(sim().live(), before);
}

TEST_F(SimControl, AFatalFaultIsStickyAndEndsStalledWork) {
  const Stall stall{a};
  sim().inject_fatal_fault(0);
  unsigned long long id = 0;
  EXPECT_EQ(cuda().stream_synchronize(a), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_EQ(cuda().event_record(event, b), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_EQ(cuda().ctx_get_id(current_context(), &id), CUDA_SUCCESS);
  EXPECT_EQ(cuda().mem_release(create_page()), CUDA_SUCCESS);
  sim().reset();
  EXPECT_TRUE(is_idle(a));
}

TEST(SimReset, TakesStreamsAndEvents) {
  WEIR_REQUIRE_SIM();
  const ContextScope scope;
  CUstream stream = nullptr;
  CUevent event = nullptr;
  check(cuda().stream_create(&stream, CU_STREAM_NON_BLOCKING));
  check(cuda().event_create(&event, CU_EVENT_DISABLE_TIMING));
  check(cuda().primary_ctx_reset(0));
  EXPECT_FALSE(sim().has_context(0));
  primary_context();
  EXPECT_EQ(cuda().stream_query(stream), CUDA_ERROR_INVALID_CONTEXT);
  EXPECT_EQ(cuda().event_query(event), CUDA_ERROR_CONTEXT_IS_DESTROYED);
  EXPECT_EQ(take_faults(), (Faults{Fault::dead_handle, Fault::dead_handle}));
  EXPECT_EQ(sim().live().events, 0);
}

TEST_F(SimControl, ARecycledPoolHandleInheritsPeerAccess) {
  const CUmemPoolProps properties{.allocType = CU_MEM_ALLOCATION_TYPE_PINNED, .location = gpu0};
  CUmemAccessDesc peer{gpu1, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUmemoryPool pool = nullptr;
  check(cuda().mem_pool_create(&pool, &properties));
  check(cuda().mem_pool_set_access(pool, &peer, 1));
  check(cuda().mem_pool_destroy(pool));
  check(cuda().mem_pool_create(&pool, &properties));
  peer.flags = CU_MEM_ACCESS_FLAGS_PROT_NONE;
  CUmemAccess_flags access{};
  check(cuda().mem_pool_get_access(&access, pool, &peer.location));
  EXPECT_EQ(access, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
  check(cuda().mem_pool_set_access(pool, &peer, 1));
  check(cuda().mem_pool_destroy(pool));
}

// Nothing is observed meanwhile, so every clock has to carry every stream.
TEST_F(SimControl, OrderHoldsAcrossAHundredThousandStreams) {
  for (std::size_t i = 0; i < 100'000; ++i) {
    const RawStream stream;
    check(cuda().memset_d32_async(address + 4 * i, 1, 1, stream));
    check(cuda().event_record(event, stream));
    check(cuda().stream_wait_event(a, event, 0));
  }
  EXPECT_TRUE(Readback(memory, 400'000, a).all_equal(1));
}

TEST_F(SimControl, UntouchedMemoryCostsNothing) {
  constexpr std::size_t bytes = std::size_t{25} << 30;
  const auto peak_kib = [] {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
  };
  const auto before = peak_kib();
  CUdeviceptr base = 0;
  check(cuda().mem_address_reserve(&base, bytes, 0, 0, 0));
  for (std::size_t offset = 0; offset < bytes; offset += page) {
    const auto handle = create_page();
    check(cuda().mem_map(base + offset, page, 0, handle, 0));
    check(cuda().mem_release(handle));
  }
  EXPECT_LT(peak_kib() - before, 256 * 1024);
  check(cuda().mem_unmap(base, bytes));
  check(cuda().mem_address_free(base, bytes));
}

// The environment is read once, so this runs in a process of its own.
void use_an_older_machine() {
  setenv("WEIR_SIM_DRIVER_VERSION", "12060", 1);
  setenv("WEIR_SIM_DEVICES", "3", 1);
  setenv("WEIR_SIM_NUMA_NODES", "2", 1);
  setenv("WEIR_SIM_MISSING", "peer,vmm@1", 1);
  EXPECT_FALSE(sim().initialized());
  EXPECT_EQ(device_count(), 3);
  EXPECT_FALSE(sim().has_context(0));
  int value = 0;
  check(cuda().device_get_attribute(&value, CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID, 1));
  EXPECT_EQ(value, 1);
  EXPECT_NO_THROW(create_page(gpu0));
  EXPECT_THROW(create_page(gpu1), std::runtime_error);
  EXPECT_EQ(
      cuda().device_get_attribute(&value, CU_DEVICE_ATTRIBUTE_HOST_NUMA_MEMORY_POOLS_SUPPORTED, 0),
      CUDA_ERROR_INVALID_VALUE);
  const auto create_pool = [](CUmemLocation location) {
    const CUmemPoolProps properties{.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                    .location = location};
    CUmemoryPool pool = nullptr;
    return cuda().mem_pool_create(&pool, &properties);
  };
  EXPECT_EQ(create_pool({CU_MEM_LOCATION_TYPE_HOST_NUMA, 1}), CUDA_SUCCESS);
  EXPECT_EQ(create_pool({CU_MEM_LOCATION_TYPE_HOST_NUMA, 2}), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(create_pool({CU_MEM_LOCATION_TYPE_HOST, 0}), CUDA_ERROR_INVALID_VALUE);
  _exit(testing::Test::HasFailure() ? 1 : 0);
}

TEST(SimEnvironment, ChoosesTheMachine) {
  WEIR_REQUIRE_SIM();
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(use_an_older_machine(), testing::ExitedWithCode(0), "");
}

TEST_F(SimControl, TheCpuFaultsOnDeviceMemory) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_DEATH(*static_cast<volatile char*>(memory) = 1, "");
}

}  // namespace
}  // namespace weir::test

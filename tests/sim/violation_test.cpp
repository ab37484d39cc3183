// Each check fires on a fault, and stays quiet once the fault is put right.
#include "sim/fixture.hpp"

namespace weir::test {
namespace {

using SimViolation = SimTest;

TEST_F(SimViolation, WritesRaceEvenIfTheFirstHasRun) {
  fill(memory, 64, 1, a);
  fill(memory + 60, 64, 2, b);
  EXPECT_EQ(take_faults(), Faults{Fault::race});
}

TEST_F(SimViolation, NeighboursAndReadersDoNotRace) {
  fill(memory, 64, 1, a);
  fill(memory + 64, 64, 1, b);
  check(cuda().ctx_synchronize());
  const Readback first{memory, 128, a};
  const Readback second{memory, 128, b};
  EXPECT_EQ(take_faults(), Faults{});
  fill(memory, 4, 2, b);
  EXPECT_EQ(take_faults(), Faults{Fault::race});
}

TEST_F(SimViolation, OrderPassesThroughAThirdStreamButNotPastTheEvent) {
  const RawStream c;
  fill(memory, 64, 1, a);
  order_after(b, a);
  fill(memory + 64, 64, 1, a);
  order_after(c, b);
  fill(memory, 64, 2, c);
  EXPECT_EQ(take_faults(), Faults{});
  fill(memory + 64, 64, 2, c);
  EXPECT_EQ(take_faults(), Faults{Fault::race});
}

TEST_F(SimViolation, WhatTheHostHasSeenComesFirst) {
  fill(memory, 64, 1, a);
  check(cuda().event_record(event, a));
  check(cuda().event_query(event));
  fill(memory, 64, 2, b);
  EXPECT_TRUE(is_idle(b));
  fill(memory, 64, 3, a);
  std::atomic<bool> reached = false;
  check(cuda().launch_host_func(a, raise_flag, &reached));
  ASSERT_TRUE(eventually(reached));
  fill(memory, 64, 4, b);
  EXPECT_EQ(take_faults(), Faults{});
}

TEST_F(SimViolation, OnlyTheLegacyStreamOrdersBlockingStreams) {
  const RawStream blocking{0, CU_STREAM_DEFAULT};
  fill(memory, 64, 1, blocking);
  fill(memory, 64, 2, CU_STREAM_LEGACY);
  fill(memory, 64, 3, CU_STREAM_PER_THREAD);
  EXPECT_EQ(take_faults(), Faults{});
  std::thread{[&] { fill(memory, 64, 4, CU_STREAM_PER_THREAD); }}.join();
  EXPECT_EQ(take_faults(), Faults{Fault::race});
  fill(memory, 64, 5, CU_STREAM_LEGACY);
  fill(memory, 64, 6, a);
  EXPECT_EQ(take_faults(), Faults{Fault::race});
}

TEST_F(SimViolation, TwoAddressesOfOnePageRace) {
  const auto handle = create_page();
  const Mapping home{handle};
  const Mapping view{handle};
  check(cuda().mem_release(handle));
  fill(home.data(), 64, 1, a);
  fill(view.data(), 64, 2, b);
  EXPECT_EQ(take_faults(), Faults{Fault::race});
}

TEST_F(SimViolation, UnmapNeedsOnlyTheWorkAtThatAddressToBeSeen) {
  const auto handle = create_page();
  Mapping home{handle};
  Mapping view{handle};
  check(cuda().mem_release(handle));
  fill(view.data(), 64, 1, a);
  synchronize(a);
  const Stall stall{a};
  fill(home.data(), 64, 2, a);
  view.unmap();
  EXPECT_EQ(take_faults(), Faults{});
  home.unmap();
  EXPECT_EQ(take_faults(), Faults{Fault::in_use});
}

TEST_F(SimViolation, AccessNeedsAMappingAndPermission) {
  const auto handle = create_page();
  Mapping mapping{handle};
  check(cuda().mem_release(handle));
  const RawStream peer{1};
  fill(mapping.data(), 64, 1, peer);
  EXPECT_EQ(take_faults(), Faults{Fault::bad_access});
  mapping.grant(gpu1, CU_MEM_ACCESS_FLAGS_PROT_READ);
  fill(mapping.data(), 64, 1, peer);
  EXPECT_EQ(take_faults(), Faults{Fault::bad_access});
  mapping.grant(gpu1, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
  fill(mapping.data(), 64, 1, peer);
  EXPECT_TRUE(Readback(mapping.data(), 64, peer).all_equal(1));
  mapping.unmap();
  EXPECT_EQ(take_faults(), Faults{});
  fill(mapping.data(), 64, 1, a);
  EXPECT_EQ(take_faults(), Faults{Fault::bad_access});
}

TEST_F(SimViolation, PlainMemoryNeedsPeerAccess) {
  const RawStream peer{1};
  const ContextScope other{1};
  fill(memory, 64, 1, peer);
  EXPECT_EQ(take_faults(), Faults{Fault::bad_access});
  check(cuda().ctx_enable_peer_access(primary_context(0), 0));
  fill(memory, 64, 1, peer);
  check(cuda().ctx_disable_peer_access(primary_context(0)));
  EXPECT_EQ(take_faults(), Faults{});
}

TEST_F(SimViolation, PoolMemoryIsUsedOnlyBetweenItsAllocationAndItsFree) {
  CUdeviceptr block = 0;
  check(cuda().mem_alloc_async(&block, 256, a));
  fill(pointer_to(block), 256, 1, b);
  check(cuda().mem_free_async(block, a));
  fill(pointer_to(block), 256, 1, a);
  EXPECT_EQ(take_faults(), (Faults{Fault::race, Fault::race, Fault::bad_access}));
}

TEST_F(SimViolation, HostAccessIsCheckedOnRequest) {
  void* pinned = nullptr;
  check(cuda().mem_host_alloc(&pinned, 64, 0));
  check(cuda().memcpy_async(address, address_of(pinned), 64, a));
  sim().check_host_access(pinned, 64, false);
  EXPECT_EQ(take_faults(), Faults{});
  sim().check_host_access(pinned, 64, true);
  sim().check_host_access(memory, 64, false);
  EXPECT_EQ(take_faults(), (Faults{Fault::race, Fault::bad_access}));
  check(cuda().mem_free_host(pinned));
}

TEST_F(SimViolation, DeadHandles) {
  CUstream stream = RawStream{}.get();
  EXPECT_EQ(cuda().event_record(event, stream), CUDA_ERROR_INVALID_HANDLE);
  const auto handle = create_page();
  check(cuda().mem_release(handle));
  EXPECT_EQ(cuda().mem_release(handle), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(take_faults(), Faults(2, Fault::dead_handle));
}

TEST_F(SimViolation, AWaitThatCannotEndTimesOut) {
  sim().set_timeout_ms(20);
  {
    const Stall stall{a};
    EXPECT_EQ(cuda().stream_synchronize(a), CUDA_ERROR_TIMEOUT);
  }
  EXPECT_EQ(take_faults(), Faults{Fault::hang});
}

TEST_F(SimViolation, AThreadExitsWithPoolWorkPending) {
  const Stall stall{a};
  std::thread{[&] {
    const ContextScope context;
    order_after(CU_STREAM_PER_THREAD, a);
    CUdeviceptr block = 0;
    check(cuda().mem_alloc_async(&block, 256, CU_STREAM_PER_THREAD));
    check(cuda().mem_free_async(block, CU_STREAM_PER_THREAD));
  }}.join();
  EXPECT_EQ(take_faults(), Faults{Fault::hang});
}

TEST_F(SimViolation, AHostFunctionCallsTheDriver) {
  const auto query = [](void* handle) { cuda().event_query(static_cast<CUevent>(handle)); };
  check(cuda().launch_host_func(a, query, event));
  synchronize(a);
  EXPECT_EQ(take_faults(), Faults{Fault::in_callback});
}

TEST_F(SimViolation, RacesInAGraphFollowItsEdges) {
  for (const bool ordered : {true, false}) {
    RawCapture capture{a};
    order_after(b, a);
    fill(memory, 64, 1, a);
    if (ordered) order_after(b, a);
    fill(memory, 64, 2, b);
    order_after(a, b);
    check(capture.end());
    RawExec{capture.graph()}.launch(a);
    EXPECT_EQ(take_faults(), ordered ? Faults{} : Faults{Fault::race});
  }
}

TEST_F(SimViolation, LaunchesOfOneGraphAreOrderedButOtherWorkIsNot) {
  RawCapture capture{a};
  fill(memory, 64, 1, a);
  check(capture.end());
  const RawExec exec{capture.graph()};
  exec.launch(a);
  exec.launch(b);
  EXPECT_EQ(take_faults(), Faults{});
  fill(memory, 64, 2, a);
  EXPECT_EQ(take_faults(), Faults{Fault::race});
}

}  // namespace
}  // namespace weir::test

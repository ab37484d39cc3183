// Capture rules and graphs, on either driver.
#include "sim/fixture.hpp"

namespace weir::test {
namespace {

using DriverCapture = DriverTest;

CUstreamCaptureStatus status_of(CUstream stream) {
  CUstreamCaptureStatus status{};
  check(cuda().stream_is_capturing(stream, &status));
  return status;
}

TEST_F(DriverCapture, AnUnsafeCallDependsOnBothModesAndTheThread) {
  check(cuda().event_record(event, b));
  synchronize(b);
  for (const auto mode : {CU_STREAM_CAPTURE_MODE_GLOBAL, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL,
                          CU_STREAM_CAPTURE_MODE_RELAXED}) {
    for (const bool elsewhere : {false, true}) {
      for (const bool relaxed : {false, true}) {
        SCOPED_TRACE(testing::Message() << mode << " " << elsewhere << " " << relaxed);
        RawCapture capture{a, mode};
        CUresult result{};
        const auto query = [&] {
          std::optional<RelaxedScope> scope;
          if (relaxed) scope.emplace();
          result = cuda().event_query(event);
        };
        elsewhere ? std::thread{query}.join() : query();
        const bool kills =
            !relaxed && (mode == CU_STREAM_CAPTURE_MODE_GLOBAL ||
                         (mode == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL && !elsewhere));
        EXPECT_EQ(result, kills ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : CUDA_SUCCESS);
        EXPECT_EQ(capture.end(), kills ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS);
      }
    }
  }
}

TEST_F(DriverCapture, SomeCallsKillEvenARelaxedCapture) {
  const RelaxedScope relaxed;
  const auto expect_kills = [&](CUresult expected, auto call) {
    RawCapture capture{a, CU_STREAM_CAPTURE_MODE_RELAXED};
    EXPECT_EQ(call(), expected);
    EXPECT_EQ(status_of(a), CU_STREAM_CAPTURE_STATUS_INVALIDATED);
    EXPECT_EQ(capture.end(), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  };
  unsigned long long id = 0;
  check(cuda().event_record(event, b));
  expect_kills(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, [&] { return cuda().stream_get_id(a, &id); });
  expect_kills(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, [&] { return cuda().ctx_synchronize(); });
  expect_kills(CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
               [&] { return cuda().stream_wait_event(a, event, 0); });
  check(cuda().stream_begin_capture(a, CU_STREAM_CAPTURE_MODE_RELAXED));
  check(cuda().event_record(event, a));
  EXPECT_EQ(cuda().event_query(event), CUDA_ERROR_CAPTURED_EVENT);
  CUgraph graph = nullptr;
  EXPECT_EQ(cuda().stream_end_capture(a, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

TEST_F(DriverCapture, VirtualMemoryAndAnOlderFreeAreHarmless) {
  CUdeviceptr older = 0;
  check(cuda().mem_alloc_async(&older, 256, a));
  RawCapture capture{a};
  const auto handle = create_page();
  Mapping{handle}.unmap();
  check(cuda().mem_release(handle));
  EXPECT_EQ(cuda().mem_free_async(older, a), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(capture.end(), CUDA_SUCCESS);
  EXPECT_EQ(cuda().mem_free_async(older, a), CUDA_SUCCESS);
}

TEST_F(DriverCapture, TheLegacyStreamMayBeAskedAboutButNotUsedBesideABlockingCapture) {
  const RawStream blocking{0, CU_STREAM_DEFAULT};
  RawCapture capture{blocking, CU_STREAM_CAPTURE_MODE_RELAXED};
  CUstreamCaptureStatus status{};
  EXPECT_EQ(cuda().stream_is_capturing(nullptr, &status), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  EXPECT_EQ(status_of(blocking), CU_STREAM_CAPTURE_STATUS_ACTIVE);
  EXPECT_EQ(cuda().event_record(event, nullptr), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  EXPECT_EQ(capture.end(), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

TEST_F(DriverCapture, ACapturedEventIsUselessUntilItIsRecordedAgain) {
  RawCapture capture{a};
  fill(memory, 64, 1, a);
  check(cuda().event_record(event, a));
  check(capture.end());
  EXPECT_EQ(cuda().event_query(event), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuda().stream_wait_event(b, event, 0), CUDA_ERROR_INVALID_VALUE);
  check(cuda().event_record(event, a));
  EXPECT_EQ(cuda().event_synchronize(event), CUDA_SUCCESS);
}

TEST_F(DriverCapture, AnUnjoinedForkFailsAndFreesBothStreams) {
  RawCapture capture{a};
  order_after(b, a);
  fill(memory, 64, 1, b);
  EXPECT_EQ(capture.end(), CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
  EXPECT_EQ(status_of(a), CU_STREAM_CAPTURE_STATUS_NONE);
  EXPECT_EQ(status_of(b), CU_STREAM_CAPTURE_STATUS_NONE);
}

TEST_F(DriverCapture, AForkedGraphRunsOnlyWhenLaunched) {
  fill(memory, 128, 0, a);
  RawCapture capture{a};
  order_after(b, a);
  fill(memory, 64, 3, a);
  fill(memory + 64, 64, 3, b);
  order_after(a, b);
  Readback inside{memory, 128, a};
  check(capture.end());
  std::size_t nodes = 0;
  std::size_t edges = 0;
  check(cuda().graph_get_nodes(capture.graph(), nullptr, &nodes));
  check(cuda().graph_get_edges(capture.graph(), nullptr, nullptr, &edges));
  EXPECT_EQ(nodes, 3);
  EXPECT_EQ(edges, 2);
  EXPECT_TRUE(Readback(memory, 128, a).all_equal(0));
  RawExec{capture.graph()}.launch(b);
  synchronize(b);
  EXPECT_TRUE(inside.all_equal(3));
}

TEST_F(DriverCapture, DependenciesCanBeReadAndReplaced) {
  RawCapture capture{a};
  fill(memory, 64, 1, a);
  CUstreamCaptureStatus status{};
  CUgraph graph = nullptr;
  const CUgraphNode* tips = nullptr;
  std::size_t count = 0;
  check(cuda().stream_get_capture_info(a, &status, nullptr, &graph, &tips, &count));
  ASSERT_EQ(count, 1);
  CUgraphNode empty = nullptr;
  check(cuda().graph_add_empty_node(&empty, graph, tips, 1));
  check(
      cuda().stream_update_capture_dependencies(a, &empty, 1, CU_STREAM_SET_CAPTURE_DEPENDENCIES));
  fill(memory, 64, 2, a);
  check(cuda().stream_get_capture_info(a, &status, nullptr, &graph, &tips, &count));
  CUgraphNode earlier = nullptr;
  check(cuda().graph_node_get_dependencies(tips[0], &earlier, &count));
  EXPECT_EQ(earlier, empty);
  EXPECT_EQ(capture.end(), CUDA_SUCCESS);
}

TEST_F(DriverCapture, ACloneRunsInTheOrderOfItsEdges) {
  CUgraph graph = nullptr;
  check(cuda().graph_create(&graph, 0));
  CUgraphNode nodes[2] = {};
  for (const unsigned value : {0U, 1U}) {
    const CUDA_MEMSET_NODE_PARAMS fill{address, 0, value, 4, 16, 1};
    check(cuda().graph_add_memset_node(&nodes[value], graph, nullptr, 0, &fill, current_context()));
  }
  check(cuda().graph_add_dependencies(graph, &nodes[1], &nodes[0], 1));
  CUgraph clone = nullptr;
  check(cuda().graph_clone(&clone, graph));
  check(cuda().graph_destroy(graph));
  fill(memory, 64, 9, a);
  RawExec{clone}.launch(a);
  check(cuda().graph_destroy(clone));
  EXPECT_TRUE(Readback(memory, 64, a).all_equal(0));
}

TEST_F(DriverCapture, AUserObjectLivesUntilTheLastLaunchEnds) {
  static std::atomic<bool> destroyed;
  destroyed = false;
  std::optional<RawExec> exec;
  {
    RawCapture capture{a};
    fill(memory, 64, 1, a);
    check(capture.end());
    CUuserObject object = nullptr;
    check(cuda().user_object_create(&object, &destroyed, raise_flag, 1,
                                    CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
    check(cuda().graph_retain_user_object(capture.graph(), object, 1, CU_GRAPH_USER_OBJECT_MOVE));
    exec.emplace(capture.graph());
  }
  Stall stall{a};
  exec->launch(a);
  exec.reset();
  EXPECT_FALSE(destroyed);
  stall.release();
  ASSERT_TRUE(eventually(destroyed));
  fill(memory, 64, 2, b);  // No race: the destructor has told the host that the launch is over.
}

TEST_F(DriverCapture, GraphMemoryLastsFromLaunchToFreeAndIsHeldUntilTrimmed) {
  const auto reserved = [] {
    cuuint64_t bytes = 0;
    check(cuda().device_get_graph_mem_attribute(0, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, &bytes));
    return bytes;
  };
  CUdeviceptr temporary = 0;
  CUdeviceptr output = 0;
  {
    RawCapture capture{a};
    check(cuda().mem_alloc_async(&temporary, page, a));
    check(cuda().mem_alloc_async(&output, page, a));
    fill(pointer_to(temporary), page, 4, a);
    check(cuda().memcpy_async(output, temporary, page, a));
    check(cuda().mem_free_async(temporary, a));
    check(capture.end());
    const RawExec exec{capture.graph()};
    exec.launch(a);
    EXPECT_EQ(cuda().graph_launch(exec.get(), a), CUDA_ERROR_INVALID_VALUE);
  }
  EXPECT_TRUE(Readback(pointer_to(output), page, a).all_equal(4));
  check(cuda().mem_free_async(output, a));
  synchronize(a);
  EXPECT_GE(reserved(), page);
  check(cuda().device_graph_mem_trim(0));
  EXPECT_EQ(reserved(), 0);
}

}  // namespace
}  // namespace weir::test

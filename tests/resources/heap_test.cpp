// What the heap promises beyond the contract of every resource.
#include <algorithm>
#include <deque>
#include <utility>

#include <weir/weir.hpp>

#include "resources/conformance/fixture.hpp"

namespace weir::test {
namespace {

WEIR_SCENARIO(AFewKiBOnManyStreamsHoldOnePage, .with = is_heap, .streams = owned | raw) {
  const Resource memory = make();
  std::deque<TestStream> streams;
  std::vector<Buffer> buffers;
  while (streams.size() < 16) buffers.emplace_back(memory, 4_KiB, streams.emplace_back(kind));
  EXPECT_EQ(memory.statistics().held_bytes, 2_MiB);
}

WEIR_SCENARIO(OwnReuseRecordsNoEvent, .with = is_heap, .without = host_accessible,
              .streams = owned | raw | legacy) {
  WEIR_REQUIRE_SIM();
  const Resource memory = make();
  const TestStream stream{kind};
  const ContextScope current;
  const auto churn = [&] {
    for (int round = 0; round < 100; ++round) {
      memory.deallocate(memory.allocate(4_KiB, stream), stream);
      if (kind != raw) memory.deallocate(memory.allocate(20_MiB, stream), stream);
    }
  };
  churn();  // A raw stream must first show that it lasts.
  if (kind == raw) {
    EXPECT_GT(sim().calls("cuEventRecord"), 0U);
  }
  sim().reset();
  churn();
  for (const char* call : {"cuEventRecord", "cuEventQuery", "cuStreamWaitEvent", "cuMemMap"}) {
    EXPECT_EQ(sim().calls(call), 0U) << call;
  }
  EXPECT_EQ(sim().calls("cuStreamIsCapturing") == 0, kind == legacy);
}

WEIR_SCENARIO(TrimKeepsWhatItIsAskedTo, .with = stitches, .streams = all_streams) {
  const Resource memory = make();
  const TestStream stream{kind};
  Buffer kept = filled(memory, 2_MiB, stream, 1);
  Buffer{memory, 62_MiB, stream}.close();
  stream.wait();
  for (const std::size_t keep : {100_MiB, 40_MiB, 10_MiB, 0_MiB}) {
    // The fence is recorded by the first trim, and a real GPU takes a moment to pass it.
    EXPECT_TRUE(eventually([&] {
      memory.trim(keep);
      return memory.statistics().held_bytes == std::clamp(keep, 2_MiB, 64_MiB);
    })) << memory.statistics().held_bytes;
  }
  EXPECT_EQ(memory.statistics().peak_held_bytes, 64_MiB);
  memory.reset_peaks();
  EXPECT_EQ(memory.statistics().peak_held_bytes, 2_MiB);
  retire(std::move(kept), 1);
}

WEIR_SCENARIO(ASmallJobAfterALargeOneIsPackedTightly, .with = stitches, .streams = owned) {
  const Resource memory = make();
  Buffer{memory, 256_MiB, no_stream}.close();
  memory.trim();
  Buffer first{memory, 32_MiB, no_stream};
  const Buffer second{memory, 32_MiB, no_stream};
  first.close();
  const Buffer larger{memory, 48_MiB, no_stream};
  EXPECT_EQ(memory.statistics().held_bytes, 80_MiB);
  EXPECT_EQ(memory.statistics().peak_live_bytes, 256_MiB);
}

WEIR_SCENARIO(StreamsThatTookTurnsOnceDoNotStayChained, .with = stitches,
              .without = host_accessible, .streams = owned) {
  const Resource memory = make(256_MiB);
  std::deque<TestStream> streams;
  std::deque<Stall> stalls;
  while (streams.size() < 4) stalls.emplace_back(streams.emplace_back(kind).get());
  Buffer{memory, 256_MiB, streams.front()}.close();
  for (int round = 0; round < 10; ++round) {
    for (const TestStream& stream : streams) filled(memory, 64_MiB, stream, 1).close();
  }
  EXPECT_EQ(memory.statistics().handovers, 3U);
}

WEIR_SCENARIO(AViewServesAgainWithNoNewMapping, .with = stitches) {
  const Resource memory = make(42_MiB);
  const TestStream stream{kind};
  Buffer first{memory, 20_MiB, stream};
  Buffer between = filled(memory, 2_MiB, stream, 9);
  Buffer{memory, 20_MiB, stream}.close();
  first.close();
  retire(filled(memory, 40_MiB, stream, 0), 0);
  const std::size_t mapped = memory.statistics().pages_mapped;
  for (std::uint32_t round = 1; round <= 3; ++round) {
    retire(filled(memory, 20_MiB, stream, 100), 100);
    retire(filled(memory, 40_MiB - round, stream, round), round);
  }
  EXPECT_EQ(memory.statistics().views_built, 1U);
  EXPECT_EQ(memory.statistics().pages_mapped, mapped);
  retire(std::move(between), 9);
}

WEIR_SCENARIO(ABlockSetAsideComesBackThroughReclaim, .with = is_heap, .streams = per_thread) {
  const Resource memory = make(4_MiB);
  const TestStream stream{kind};
  Buffer stranded;
  on_threads(1, [&](int) { stranded = Buffer{memory, 4_MiB, stream}; });
  stranded.close();
  EXPECT_EQ(memory.statistics().pending_bytes, 4_MiB);
  EXPECT_TRUE(throws<OutOfMemory>("reclaim()", [&] { (void)memory.allocate(1, stream); }));
  memory.reclaim();
  EXPECT_EQ(memory.statistics().pending_bytes, 0U);
  retire(filled(memory, 4_MiB, stream, 1), 1);
}

WEIR_SCENARIO(DestructionDoesNotWaitAndItsMemoryReturnsLater, .with = stitches, .without = pageable,
              .streams = gpu_streams) {
  const auto held = [] {
    return is_simulated() ? sim().live().device_bytes + sim().live().host_bytes : 0;
  };
  const auto is_mapped = [](void* pointer) {
    // Only this query: asking for a page's handle while it is being unmapped is not safe.
    CUpointer_attribute name = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
    unsigned type = 0;
    void* value = &type;
    check(cuda().pointer_get_attributes(1, &name, &value, address_of(pointer)));
    return type != 0;
  };
  const TestStream stream{kind};
  const std::size_t before = held();
  Hold hold{stream, false};
  Buffer buffer = filled(subject.make(unlimited), 20_MiB, stream, 1);
  void* pointer = buffer.data();
  retire(std::move(buffer), 1);
  EXPECT_TRUE(is_mapped(pointer));
  hold.release();
  // No call into weir brings this about.
  EXPECT_TRUE(eventually([&] { return !is_mapped(pointer) && held() <= before; }));
}

TEST(Heap, TheInitialSizeServesEarlyRequests) {
  WEIR_REQUIRE_GPU();
  const Stream stream{Device{0}};
  for (const Resource& memory : {Resource{DeviceResource{Device{0}, {.initial_size = 63_MiB}}},
                                 Resource{HostResource{{.initial_size = 63_MiB}}}}) {
    const Statistics before = memory.statistics();
    EXPECT_EQ(before.held_bytes, 64_MiB);
    EXPECT_EQ(before.live_bytes, 0U);
    const Buffer small{memory, 1_KiB, stream};
    const Buffer large{memory, 60_MiB, stream};
    EXPECT_EQ(memory.statistics().pages_mapped, before.pages_mapped);
  }
}

TEST(Heap, ImpossibleOptionsAreRefused) {
  EXPECT_TRUE(
      throws<InvalidArgument>("less than one page", [] { HostResource{{.limit = 1_MiB}}; }));
  EXPECT_TRUE(throws<InvalidArgument>(
      "more than the limit", [] { HostResource{{.limit = 4_MiB, .initial_size = 6_MiB}}; }));
  EXPECT_THROW(HostResource({.initial_size = unlimited}), OutOfMemory);
}

TEST(Heap, ABlockThatOutlivesItsResourceIsReportedAndStaysValid) {
  Reports reports;
  auto* pointer = static_cast<char*>(HostResource{}.allocate(1_KiB, no_stream));
  const std::vector<std::string> messages = reports.take();
  ASSERT_EQ(messages.size(), 1U);
  EXPECT_TRUE(mentions(messages[0], "1.00 KiB"));
  pointer[1023] = 1;
}

TEST(Heap, AFullDeviceLeavesNothingHeld) {
  WEIR_REQUIRE_SIM();
  const Stream stream{Device{0}};
  const DeviceResource memory{Device{0}};
  sim().set_device_memory(0, Device{0}.total_memory() - Device{0}.free_memory() + 32_MiB);
  EXPECT_TRUE(throws<OutOfMemory>("cuMemCreate", [&] { (void)memory.allocate(34_MiB, stream); }));
  EXPECT_EQ(memory.statistics().held_bytes, 0U);
  EXPECT_EQ(memory.largest_request(), 32_MiB);
  const Buffer buffer{memory, 32_MiB, stream};
  fill(buffer.data(), 32_MiB, 1, stream);
  EXPECT_TRUE(Readback(buffer.data(), 32_MiB, stream).all_equal(1));
}

TEST(Heap, AStreamOfAnotherDeviceCanFreeButNotAllocate) {
  WEIR_REQUIRE_GPU();
  if (device_count() < 2) GTEST_SKIP() << "needs two GPUs";
  const Reports reports;
  const DeviceResource memory{Device{1}, {.limit = 2_MiB}};
  const Stream home{Device{1}};
  const Stream foreign{Device{0}};
  EXPECT_TRUE(throws<NotSupported>("GPU 0", [&] { (void)memory.allocate(1, foreign); }));
  Stall stall{foreign};
  Buffer{memory, 2_MiB, home}.close(foreign);
  const Buffer next{memory, 2_MiB, home};
  EXPECT_EQ(next.attributes().device, 1);
  EXPECT_FALSE(home.is_done());
}

}  // namespace
}  // namespace weir::test

// The settings `spill` and `idle-delay`.
#include <weir/weir.h>

#include <chrono>
#include <thread>

#include <weir/weir.hpp>

#include "plugins/frameworks/framework.hpp"
#include "runtime/harness.hpp"
#include "support/support.hpp"

namespace weir::test {
namespace {

bool lies_on_host(const Buffer& buffer) {
  return Buffer::borrow(buffer.data(), buffer.size()).attributes().host_accessible;
}

TEST(Spill, ServesOnlyWhatWouldFailUpToItsSizeAndWarnsOnce) {
  WEIR_REQUIRE_GPU();
  Reports reports;
  const Resource memory = make_resource("device,limit=16MiB,spill=8MiB");
  const Stream stream{Device{0}};
  const Stream other{Device{0}};
  {
    Stall stall{other};
    const Buffer freed{memory, 16_MiB, other};
  }
  Buffer full{memory, 16_MiB, stream};
  EXPECT_EQ(memory.statistics().peak_spilled_bytes, 0U);
  EXPECT_EQ(memory.largest_request(), 0U);

  Buffer first{memory, 4_MiB, stream};
  Buffer second{memory, 4_MiB, stream};
  EXPECT_TRUE(lies_on_host(first) && lies_on_host(second) && memory.owns(second.data()));
  fill(first.data(), 4_MiB, 1, stream);
  copy(full.slice(0, 4_MiB), first, stream);
  EXPECT_TRUE(Readback(full.data(), 4_MiB, stream).all_equal(1));
  const Statistics figures = memory.statistics();
  EXPECT_EQ(figures.spilled_bytes, 8_MiB);
  EXPECT_EQ(figures.live_bytes, 24_MiB);
  EXPECT_EQ(figures.peak_held_bytes, 16_MiB);
  EXPECT_EQ(reports.take().size(), 1U);
  EXPECT_TRUE(throws<OutOfMemory>("spilled: 8.00 MiB of `spill=8.00 MiB`", [&] {
    const Buffer third{memory, 4_MiB, stream};
  }));

  first.close();
  full.close();
  EXPECT_FALSE(lies_on_host(Buffer{memory, 4_MiB, stream}));
  second.close();
  memory.reclaim();
  EXPECT_EQ(memory.statistics().spilled_bytes, 0U);
  EXPECT_EQ(memory.statistics().peak_spilled_bytes, 8_MiB);
}

TEST(Spill, IsLeftOutOfCapturesAndOfAFrameworksFirstTry) {
  WEIR_REQUIRE_GPU();
  const Resource memory = make_resource("device,limit=2MiB,spill=8MiB");
  const Stream stream{Device{0}};
  const Buffer full{memory, 2_MiB, stream};
  EXPECT_THROW(std::ignore = memory.allocate(4_KiB, detail::DeviceFence::mark(stream)),
               OutOfMemory);
  GraphBuilder builder{stream};
  builder.begin();
  EXPECT_TRUE(throws<OutOfMemory>("during a capture", [&] {
    const Buffer more{memory, 4_KiB, stream};
  }));
  builder.end();
  EXPECT_TRUE(
      throws<InvalidArgument>("one page", [] { std::ignore = make_resource("device,spill=1k"); }));
}

TEST(Spill, ABlockOfTheEntryPointsFindsItsWayBack) {
  WEIR_REQUIRE_GPU();
  if (!in_child({"WEIR_CONF=limit=2MiB,spill=8MiB"})) return;
  Reports reports;
  weir_free_sync(weir_malloc_sync(4_MiB));
  EXPECT_TRUE(mentions(reports.take().at(0), "spilled to host memory"));
  EXPECT_EQ(default_resource(Device{0}).statistics().live_bytes, 0U);
}

TEST(IdleDelay, ReturnsWhatIsNotNeededButNothingUnderQueuedWork) {
  WEIR_REQUIRE_GPU();
  const Resource memory = make_resource("device,idle-delay=20ms");
  const Stream stream{Device{0}};
  const Buffer live{memory, 2_MiB, stream};
  const auto held = [&] { return memory.statistics().held_bytes; };
  Stall stall{stream};
  fill(Buffer{memory, 32_MiB, stream}.data(), 4_KiB, 1, stream);
  std::this_thread::sleep_for(std::chrono::milliseconds{200});
  EXPECT_EQ(held(), 34_MiB);
  stall.release();
  EXPECT_TRUE(eventually([&] { return held() == 2_MiB; })) << held();

  // A trickle of small requests does not keep the memory of a burst.
  std::ignore = Buffer{memory, 256_MiB, stream};
  EXPECT_TRUE(eventually([&] {
    const Buffer small{memory, 4_KiB, stream};
    return held() <= 20_MiB;
  })) << held();
  EXPECT_TRUE(eventually([&] { return held() == 2_MiB; })) << held();
}

TEST(IdleDelay, ReturnsPagesThatWereBeingMappedAtAnEarlierRelease) {
  WEIR_REQUIRE_SIM();
  const Resource memory = make_resource("device,idle-delay=20ms");
  const Stream stream{Device{0}};
  sim().before("cuMemSetAccess",
               [] { std::this_thread::sleep_for(std::chrono::milliseconds{100}); });
  std::ignore = Buffer{memory, 2_MiB, stream};
  EXPECT_TRUE(eventually([&] { return memory.statistics().held_bytes == 0; }));
}

TEST(IdleDelay, ReturnsWhatALaterReclaimHasFreed) {
  WEIR_REQUIRE_GPU();
  const Resource memory = make_resource("device,idle-delay=20ms");
  Buffer buffer{memory, 32_MiB, Stream::per_thread(Device{0})};
  std::thread{[&] { buffer.close(); }}.join();
  std::this_thread::sleep_for(std::chrono::milliseconds{100});
  memory.reclaim();
  EXPECT_TRUE(eventually([&] { return memory.statistics().held_bytes == 0; }));
}

TEST(IdleDelay, ARequestWaitsForThePagesThatAreBeingReleased) {
  WEIR_REQUIRE_SIM();
  if (!in_child({"WEIR_CONF=limit=64MiB,idle-delay=20ms"})) return;
  const Stream stream{Device{0}};
  const auto allocate_during = [&](const char* call, const Resource& memory) {
    std::atomic<bool> is_releasing{false};
    sim().before(call, [&] {
      if (!is_releasing.exchange(true)) std::this_thread::sleep_for(std::chrono::milliseconds{200});
    });
    {
      const Region region{"other"};
      std::ignore = Buffer{memory, 48_MiB, stream};
    }
    EXPECT_TRUE(eventually([&] { return is_releasing.load(); }));
    EXPECT_NO_THROW((std::ignore = Buffer{memory, 48_MiB, stream})) << call;
    sim().before(call, {});
  };
  allocate_during("cuMemUnmap", default_resource(Device{0}));
  allocate_during("cuMemFree", make_resource("device,stitch=false,limit=64MiB,idle-delay=20ms"));
}

TEST(IdleDelay, WaitsForTheDeviceForAFrameworkButNotDuringACapture) {
  WEIR_REQUIRE_GPU();
  const Resource memory = make_resource("device,idle-delay=20ms");
  const Stream stream{Device{0}};
  const StreamRef marked = detail::DeviceFence::mark(stream);
  detail::announce_capture(Device{0});
  memory.deallocate(memory.allocate(32_MiB, marked), marked);
  std::this_thread::sleep_for(std::chrono::milliseconds{200});
  EXPECT_EQ(memory.statistics().held_bytes, 32_MiB);
  detail::retract_capture(Device{0});
  EXPECT_TRUE(eventually([&] { return memory.statistics().held_bytes == 0; }));
}

TEST(IdleDelay, SparesACaptureOnAStreamThatOnlyAnotherHeapKnows) {
  WEIR_REQUIRE_GPU();
  const Resource memory = make_resource("device,idle-delay=20ms");
  const Stream stream{Device{0}};
  const Stream capturing{Device{0}};
  const Buffer other{DeviceResource{Device{0}}, 4_KiB, capturing};
  RawCapture capture{capturing};
  const StreamRef marked = detail::DeviceFence::mark(stream);
  memory.deallocate(memory.allocate(32_MiB, marked), marked);
  std::this_thread::sleep_for(std::chrono::milliseconds{100});
  EXPECT_EQ(capture.end(), CUDA_SUCCESS);
}

TEST(IdleDelay, ReturnsTheMemoryOfAGraphThatHasGone) {
  WEIR_REQUIRE_GPU();
  const Resource memory = make_resource("device,idle-delay=20ms");
  GraphBuilder builder{Device{0}};
  builder.begin();
  fill(Buffer{memory, 32_MiB, builder.stream()}.data(), 4_KiB, 1, builder.stream());
  builder.end();
  std::this_thread::sleep_for(std::chrono::milliseconds{100});
  EXPECT_EQ(memory.statistics().held_bytes, 32_MiB);
  builder.close();
  EXPECT_TRUE(eventually([&] { return memory.statistics().held_bytes == 0; }));
}

TEST(IdleDelay, IsOffByDefaultAndTakesAnyUnit) {
  WEIR_REQUIRE_GPU();
  for (const char* setting : {"", "idle-delay=0", "idle-delay=30", "idle-delay=1.5 M"}) {
    const Resource memory = make_resource(std::string{"device,"} + setting);
    std::ignore = Buffer{memory, 2_MiB, no_stream};
    std::this_thread::sleep_for(std::chrono::milliseconds{70});
    EXPECT_EQ(memory.statistics().held_bytes, 2_MiB) << setting;
  }
  for (const char* wrong : {"soon", "-1", "inf"}) {
    EXPECT_THROW(std::ignore = make_resource(std::string{"device,idle-delay="} + wrong),
                 InvalidArgument);
  }
}

}  // namespace
}  // namespace weir::test

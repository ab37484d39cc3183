#include <unistd.h>
#include <weir/weir.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>

#include <weir/weir.hpp>

#include "runtime/harness.hpp"
#include "support/support.hpp"

namespace weir::test {
namespace {

std::size_t live_on(int device) { return default_resource(Device{device}).statistics().live_bytes; }

TEST(CInterface, AllocatesCountsAndTrims) {
  EXPECT_EQ(weir_abi_version(), WEIR_ABI_VERSION);
  weir_resource* host = nullptr;
  ASSERT_EQ(weir_resource_create("host,limit=64MiB", &host), WEIR_SUCCESS);
  void* block = nullptr;
  ASSERT_EQ(weir_allocate(host, 1000, WEIR_NO_STREAM, 4096, &block), WEIR_SUCCESS);
  EXPECT_EQ(address_of(block) % 4096, 0U);
  weir_statistics now{};
  ASSERT_EQ(weir_get_statistics(host, &now, sizeof now), WEIR_SUCCESS);
  EXPECT_EQ(now.live_bytes, 1000U);
  EXPECT_EQ(now.limit, 64_MiB);

  weir_deallocate(host, block, WEIR_NO_STREAM);
  EXPECT_EQ(weir_trim(host, 0), WEIR_SUCCESS);
  EXPECT_EQ(weir_reset_peaks(host), WEIR_SUCCESS);
  now.limit = 7;
  ASSERT_EQ(weir_get_statistics(host, &now, offsetof(weir_statistics, limit)), WEIR_SUCCESS);
  EXPECT_EQ(now.peak_live_bytes + now.held_bytes, 0U);
  EXPECT_EQ(now.limit, 7U) << "an older caller's struct ends before it";
  struct {
    weir_statistics known;
    std::size_t added = 7;
  } newer{};
  ASSERT_EQ(weir_get_statistics(host, &newer.known, sizeof newer), WEIR_SUCCESS);
  EXPECT_EQ(newer.known.limit, 64_MiB);
  EXPECT_EQ(newer.added, 0U);
  weir_resource_destroy(host);
}

TEST(CInterface, KnowsItsBlocksAndChangesItsLimit) {
  weir_resource* host = nullptr;
  ASSERT_EQ(weir_resource_create("host", &host), WEIR_SUCCESS);
  void* block = nullptr;
  ASSERT_EQ(weir_allocate(host, 1000, WEIR_NO_STREAM, 0, &block), WEIR_SUCCESS);
  std::size_t size = 0;
  int owns = 0;
  EXPECT_EQ(weir_block_size(host, block, &size), WEIR_SUCCESS);
  EXPECT_EQ(weir_owns(host, block, &owns), WEIR_SUCCESS);
  EXPECT_TRUE(size == 1000 && owns == 1);
  weir_deallocate(host, block, WEIR_NO_STREAM);
  EXPECT_EQ(weir_owns(host, block, &owns), WEIR_SUCCESS);
  EXPECT_EQ(owns, 0);
  EXPECT_EQ(weir_owns(host, block, nullptr), WEIR_ERROR_INVALID_ARGUMENT);
  EXPECT_EQ(weir_set_limit(host, 4_MiB), WEIR_SUCCESS);
  EXPECT_EQ(weir_allocate(host, 5_MiB, WEIR_NO_STREAM, 0, &block), WEIR_ERROR_OUT_OF_MEMORY);
  weir_resource_destroy(host);
}

TEST(CInterface, NamesAResourceAndItsLargestRequest) {
  EXPECT_EQ(weir_device_count(), Device::count());
  weir_resource* host = nullptr;
  ASSERT_EQ(weir_resource_create("host,limit=64MiB", &host), WEIR_SUCCESS);
  const char* name = nullptr;
  ASSERT_EQ(weir_resource_name(host, &name), WEIR_SUCCESS);
  EXPECT_STREQ(name, "host");
  EXPECT_EQ(weir_resource_name(nullptr, &name), WEIR_ERROR_INVALID_ARGUMENT);

  std::size_t largest = 0;
  void* block = nullptr;
  ASSERT_EQ(weir_largest_request(host, &largest), WEIR_SUCCESS);
  EXPECT_EQ(largest, 64_MiB);
  ASSERT_EQ(weir_allocate(host, largest, WEIR_NO_STREAM, 0, &block), WEIR_SUCCESS);
  ASSERT_EQ(weir_largest_request(host, &largest), WEIR_SUCCESS);
  EXPECT_EQ(largest, 0U);
  EXPECT_EQ(weir_largest_request(host, nullptr), WEIR_ERROR_INVALID_ARGUMENT);
  weir_deallocate(host, block, WEIR_NO_STREAM);
  weir_resource_destroy(host);
}

TEST(Plugin, BlocksAreAlignedForTextures) {
  WEIR_REQUIRE_GPU();
  const RawStream stream;
  std::vector<Buffer> others;
  for (std::size_t bytes = 1; bytes < 5_KiB; bytes += 200) {
    others.emplace_back(default_resource(Device{0}), 256, stream.get());
    void* block = weir_malloc(bytes, 0, stream);
    EXPECT_EQ(address_of(block) % 512, 0U) << bytes;
    others.push_back(Buffer::adopt(default_resource(Device{0}), block, bytes, stream.get()));
  }
}

TEST(CInterface, AFailureHasAStatusAndAMessageOnItsOwnThread) {
  weir_resource* host = nullptr;
  EXPECT_EQ(weir_resource_create("host,limt=1g", &host), WEIR_ERROR_INVALID_ARGUMENT);
  EXPECT_TRUE(mentions(weir_last_error(), "limt"));
  on_threads(1, [](int) { EXPECT_STREQ(weir_last_error(), ""); });
  EXPECT_EQ(weir_trim(host, 0), WEIR_ERROR_INVALID_ARGUMENT);
  EXPECT_EQ(weir_resource_create(nullptr, &host), WEIR_ERROR_INVALID_ARGUMENT);
  ASSERT_EQ(weir_resource_create("host,limit=64MiB", &host), WEIR_SUCCESS);
  void* block = &host;
  EXPECT_EQ(weir_allocate(host, 1_GiB, WEIR_NO_STREAM, 0, &block), WEIR_ERROR_OUT_OF_MEMORY);
  EXPECT_EQ(weir_allocate(host, 1, WEIR_NO_STREAM, 3, &block), WEIR_ERROR_INVALID_ARGUMENT);
  EXPECT_EQ(block, &host);

  std::string heard;
  weir_set_error_handler([](const char* text, void* to) { *static_cast<std::string*>(to) = text; },
                         &heard);
  weir_deallocate(host, block, WEIR_NO_STREAM);
  weir_set_error_handler(nullptr, nullptr);
  EXPECT_TRUE(mentions(heard, "no live block"));
  weir_resource_destroy(host);
}

TEST(Plugin, ABlockUsedOnAnotherStreamIsReusedAfterBoth) {
  WEIR_REQUIRE_GPU();
  Reports reports;
  const RawStream own, other;
  void* block = weir_malloc(4_KiB, 0, own);
  ASSERT_NE(block, nullptr) << weir_last_error();
  order_after(other, own);
  Stall stall{other};
  fill(block, 4_KiB, 1, other);
  ASSERT_EQ(weir_use_on(block, other), WEIR_SUCCESS);
  weir_free(block, 0, 0, own);
  void* next = weir_malloc(4_KiB, 0, own);
  fill(next, 4_KiB, 2, own);
  stall.release();
  order_after(own, other);
  EXPECT_TRUE((Readback{next, 4_KiB, own}.all_equal(2)));
  weir_free(next, 4_KiB, 0, own);
  EXPECT_EQ(live_on(0), 0U);
}

TEST(Plugin, AFreeWithNoStreamWaitsForTheBlocksDevice) {
  WEIR_REQUIRE_GPU();
  Reports reports;
  const int last = device_count() - 1;
  const RawStream first{last}, second{last};
  void* block = weir_malloc_sync_on(nullptr, 1_MiB, last);
  fill(block, 1_MiB, 1, first);
  weir_free_sync(block);
  ASSERT_EQ(weir_malloc_sync_on(nullptr, 1_MiB, last), block);
  fill(block, 1_MiB, 2, second);
  EXPECT_TRUE((Readback{block, 1_MiB, second}.all_equal(2)));
  weir_free_sync_on(nullptr, block, last);
  weir_free_sync(weir_malloc_sync(1));
  EXPECT_EQ(live_on(0) + live_on(last), 0U);
}

TEST(Plugin, AFreeOfHostMemoryWaitsForEveryGpuAndFindsItsResource) {
  WEIR_REQUIRE_SIM();
  if (!in_child()) return;
  Reports reports;
  // Both resources' pointers name GPU 0.
  for (const int gpu : {0, 1}) set_default_resource(Device{gpu}, PinnedResource{Device{0}});
  weir_free_sync(weir_malloc_sync(1));
  const RawStream first{1};
  const ContextScope scope{1};
  void* block = weir_malloc_sync(1_MiB);
  fill(block, 1_MiB, 1, first);
  weir_free_sync(block);
  EXPECT_EQ(live_on(1), 0U);
  sim().check_host_access(block, 1_MiB, true);
}

TEST(Plugin, AFreeGoesByTheBlockAndNotByTheFirstDefault) {
  WEIR_REQUIRE_SIM();
  if (!in_child()) return;
  Reports reports;
  for (const int gpu : {0, 1}) weir_free_sync(weir_malloc_sync_on(nullptr, 1, gpu));
  set_default_resource(Device{0}, PinnedResource{Device{0}});
  const RawStream other_gpu{1};
  void* block = weir_malloc_sync_on(nullptr, 1_MiB, 0);
  fill(block, 1_MiB, 1, other_gpu);
  weir_free_sync_on(nullptr, block, 0);
  EXPECT_EQ(live_on(0), 0U);
  sim().check_host_access(block, 1_MiB, true);
}

TEST(Plugin, GivesNullOnFailureAndReportsAllButOutOfMemory) {
  WEIR_REQUIRE_GPU();
  Reports reports;
  EXPECT_EQ(weir_malloc(0, 0, nullptr), nullptr);
  weir_free(nullptr, 0, 0, nullptr);
  EXPECT_EQ(weir_malloc(unlimited, 0, nullptr), nullptr);
  EXPECT_TRUE(mentions(weir_last_error(), "out of memory"));
  EXPECT_TRUE(reports.take().empty());
  for (const int device : {-1, 99, 1000}) EXPECT_EQ(weir_malloc(1, device, nullptr), nullptr);
  EXPECT_EQ(reports.take().size(), 3U);
}

TEST(Plugin, BlocksFindTheirResourceAfterTheDefaultChanges) {
  WEIR_REQUIRE_GPU();
  Reports reports;
  const Device gpu{0};
  const RawStream stream;
  const Resource before = default_resource(gpu);
  const DeviceResource after{gpu};
  void* old_block = weir_malloc(100, 0, stream);
  set_default_resource(gpu, after);
  on_threads(4, [&](int) {
    for (int i = 0; i < 100; ++i) weir_free(weir_malloc(300, 0, stream), 300, 0, stream);
  });
  void* new_block = weir_malloc(200, 0, stream);
  weir_free(old_block, 100, 0, stream);
  EXPECT_EQ(after.statistics().live_bytes, 200U);
  set_default_resource(gpu, before);
  weir_free(new_block, 200, 0, stream);
  EXPECT_EQ(before.statistics().live_bytes + after.statistics().live_bytes, 0U);
}

TEST(WeirConf, AMistakeIsNamedAndAnEmptyOneIsIgnored) {
  WEIR_REQUIRE_GPU();
  if (!in_child({"WEIR_CONF=limt=8GiB"})) return;
  Reports reports;
  const auto expect_refused = [&](const char* part) {
    EXPECT_EQ(weir_malloc(1, 0, nullptr), nullptr);
    EXPECT_TRUE(mentions(weir_last_error(), "WEIR_CONF: "));
    EXPECT_TRUE(mentions(weir_last_error(), part));
    EXPECT_EQ(reports.take().size(), 1U);
  };
  expect_refused("limt");
  for (const auto& [text, part] : {std::pair{"limit=", "no value"},
                                   {"limit=8 gigs", "gigs"},
                                   {"device=0", "each GPU"},
                                   {"HOST", "pinned"}}) {
    setenv("WEIR_CONF", text, 1);
    expect_refused(part);
  }
  setenv("WEIR_CONF", "", 1);
  EXPECT_EQ(default_resource(Device{0}).name(), "device");
}

TEST(WeirConf, EachGpuHasItsOwnLimitAndLog) {
  WEIR_REQUIRE_GPU();
  const std::string stem = testing::TempDir() + "weir-conf-";
  if (!in_child({"WEIR_CONF= Resource = Device, LIMIT=0.5g, log=" + stem + "%p.csv,"})) return;
  on_threads(8, [](int index) {
    for (int gpu = 0; gpu < device_count(); ++gpu) {
      weir_free(weir_malloc(1 + index, gpu, WEIR_NO_STREAM), 0, gpu, WEIR_NO_STREAM);
    }
  });
  for (int gpu = 0; gpu < device_count(); ++gpu) {
    EXPECT_EQ(default_resource(Device{gpu}).statistics().limit, 512_MiB);
    EXPECT_EQ(default_resource(Device{gpu}).attributes()->device, gpu);
    const std::string path =
        stem + std::to_string(getpid()) + (gpu == 0 ? "" : ".gpu" + std::to_string(gpu)) + ".csv";
    std::ifstream log{path};
    int lines = 0;
    for (std::string line; std::getline(log, line);) ++lines;
    EXPECT_EQ(lines, 1 + 8 * 2) << path;
    std::remove(path.c_str());
  }
}

}  // namespace
}  // namespace weir::test

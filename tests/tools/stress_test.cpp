#include <fcntl.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <mutex>
#include <vector>

#include <weir/weir.hpp>

#include "runtime/ordering/stream_use.hpp"
#include "support/cuda.hpp"
#include "tools/shell.hpp"
#include "tools/stress/run.hpp"

namespace weir::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::IsEmpty;
using tools::StressTally;

enum class Flaw { none, no_fence, twice, leak };

/// Hands out blocks of one size, last freed first.
class Flawed final : public MemoryResource {
 public:
  static constexpr std::size_t block_size = 64_KiB;

  Flawed(const Resource& upstream, Flaw flaw) : upstream_{upstream}, flaw_{flaw} {}

  void* allocate(std::size_t /*bytes*/, StreamRef stream, std::size_t /*alignment*/) override {
    if (stream) detail::StreamUse{stream, 0}.require_work("allocate");
    const std::lock_guard lock{mutex_};
    if (idle_.empty()) idle_.push_back(all_.emplace_back(upstream_, block_size, no_stream).data());
    void* pointer = idle_.back();
    if (flaw_ != Flaw::twice || ++served_ != 100) idle_.pop_back();
    return pointer;
  }
  void deallocate(void* pointer, std::size_t /*bytes*/, StreamRef stream) noexcept override {
    if (stream && flaw_ != Flaw::no_fence) Stream::borrow(stream).synchronize();
    const std::lock_guard lock{mutex_};
    if (flaw_ != Flaw::leak || ++served_ != 100) idle_.push_back(pointer);
  }
  std::optional<MemoryAttributes> attributes() const override { return upstream_.attributes(); }
  Statistics statistics() const override {
    const std::lock_guard lock{mutex_};
    return {.live_bytes = (all_.size() - std::min(all_.size(), idle_.size())) * block_size};
  }

 private:
  Resource upstream_;
  Flaw flaw_;
  mutable std::mutex mutex_;
  std::vector<Buffer> all_;
  std::vector<void*> idle_;
  int served_ = 0;
};

void run_flawed(const Resource& upstream, Flaw flaw, std::uint64_t operations, StressTally& tally) {
  tools::run_stress(Resource{std::make_shared<Flawed>(upstream, flaw)},
                    {.threads = 2, .seed = 1, .limit = 8 * Flawed::block_size}, tally,
                    [&] { return tally.operations < operations; });
}

/// The tool must see it in the contents, as it would on hardware.
void expect_corruption(const Resource& upstream, Flaw flaw) {
  StressTally tally;
  run_flawed(upstream, flaw, 200'000, tally);
  EXPECT_GT(tally.corruptions, 0U);
  EXPECT_THAT(tally.failures(), testing::Contains(HasSubstr("but byte")));
  if (is_simulated()) sim().take_violations();
}

/// On a GPU, a heap's swarms are nearly all of the operations, so its rare steps need a longer run.
std::uint64_t with_swarms(std::uint64_t operations) {
  return is_simulated() ? operations : 300 * operations;
}

TEST(Stress, PassesTheResourceThatTheFlawsAreAddedTo) {
  StressTally tally;
  run_flawed(make_resource(""), Flaw::none, 1000, tally);
  EXPECT_THAT(tally.failures(), IsEmpty());
}

TEST(Stress, CatchesReuseWithNoFence) {
  WEIR_REQUIRE_GPU();
  expect_corruption(make_resource("device"), Flaw::no_fence);
  expect_corruption(make_resource("host"), Flaw::no_fence);
}

TEST(Stress, CatchesOneBlockHandedOutTwice) { expect_corruption(make_resource(""), Flaw::twice); }

TEST(Stress, CatchesOneLeakedBlock) {
  StressTally tally;
  run_flawed(make_resource(""), Flaw::leak, 1000, tally);
  EXPECT_EQ(tally.leaked_bytes, Flawed::block_size);
  EXPECT_TRUE(tally.failed());
}

/// In this process, the simulated driver also looks for races.
TEST(Stress, FindsNothingWrongWithTheDeviceHeap) {
  WEIR_REQUIRE_GPU();
  StressTally tally;
  tools::run_stress(make_resource("device,limit=32MiB"),
                    {.threads = 3, .seed = 2, .limit = 32_MiB, .is_heap = true}, tally, [&] {
                      const bool has_mixed = tally.recoveries > 0 && tally.streams_replaced > 0 &&
                                             tally.frees_on_other_threads > 0 && tally.replays > 0;
                      return tally.operations < with_swarms(has_mixed ? 5000 : 200'000);
                    });
  EXPECT_THAT(tally.failures(), IsEmpty());
  EXPECT_GT(tally.recoveries, 0U);
  EXPECT_GT(tally.replays, 0U);
  EXPECT_GT(tally.streams_replaced, 0U);
  EXPECT_GT(tally.frees_on_other_threads, 0U);
}

TEST(Stress, ATenthOfTheOperationsAreOnLargeBlocksUnlessTheLimitIsLow) {
  WEIR_REQUIRE_GPU();
  const auto share_of_large = [](std::size_t limit) {
    StressTally tally;
    const std::uint64_t operations = with_swarms(1000);
    tools::run_stress(DeviceResource{Device{0}, {.limit = limit}},
                      {.seed = 3, .limit = limit, .is_heap = true}, tally,
                      [&] { return tally.operations < operations; });
    EXPECT_THAT(tally.failures(), IsEmpty());
    return static_cast<double>(tally.large_operations) / static_cast<double>(tally.operations);
  };
  EXPECT_THAT(share_of_large(768_MiB), testing::AllOf(testing::Gt(0.1), testing::Lt(0.5)));
  EXPECT_EQ(share_of_large(8_MiB), 0);
}

class StressCommand : public testing::TestWithParam<const char*> {};

TEST_P(StressCommand, Passes) {
  const std::string spec = GetParam();
  if (spec != "host") {
    WEIR_REQUIRE_GPU();
  }
  const Outcome run =
      Shell{}.run("weir stress --seconds 0.3 --limit 64MiB --seed 7 --json --resource " + spec);
  EXPECT_EQ(run.status, 0);
  EXPECT_EQ(run.err, "");
  for (const char* line :
       {"\"seed\": 7,", "\"operations\": [1-9]", "\"corruptions\": 0,", "\"leaked_bytes\": 0,"}) {
    EXPECT_THAT(run.out, ContainsRegex(line));
  }
}

INSTANTIATE_TEST_SUITE_P(Resources, StressCommand,
                         testing::Values("host", "device", "device,stitch=false", "device-pool",
                                         "device-plain", "pinned", "pinned-pool", "pinned-plain",
                                         "host-numa", "managed"));

TEST(Stress, EndsAtACountOfOperationsOrAtTheTimeIfThatComesFirst) {
  const Outcome counted = Shell{}.run("weir stress --operations 3000 --limit 16MiB --json");
  EXPECT_EQ(counted.status, 0);
  EXPECT_THAT(counted.out, ContainsRegex("\"operations\": ([3-9][0-9]{3}|[0-9]{5,}),"));
  EXPECT_EQ(Shell{}.run("weir stress --operations 9000000000000 --seconds 0.05").status, 0);
}

TEST(Stress, AFailurePrintsItsSeedAndExitsWithOne) {
  // The log soon passes the limit on file sizes, which is an error that the run must notice.
  const Outcome run =
      Shell{}.run("ulimit -f 8; weir stress --seconds 60 --seed 7 --resource host,log=run.csv");
  EXPECT_EQ(run.status, 1);
  EXPECT_THAT(run.err, HasSubstr("failed, with --seed 7"));
}

TEST(Stress, ShowsProgressOnATerminal) {
  const int terminal = posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK);
  if (terminal < 0) GTEST_SKIP() << "needs a pseudo-terminal";
  ASSERT_EQ(unlockpt(terminal), 0);
  const std::string command = "weir stress --seconds 0.1 --seed 7 --resource host 2>";
  EXPECT_EQ(Shell{}.run(command + ptsname(terminal)).status, 0);
  std::array<char, 256> shown{};
  EXPECT_GT(read(terminal, shown.data(), shown.size() - 1), 0);
  close(terminal);
  EXPECT_THAT(shown.data(), HasSubstr("seed 7: 0 of 0.1 s"));
}

TEST(Stress, RefusesBadArguments) {
  for (const char* arguments :
       {"--threads 0", "--streams 0", "--seconds -1", "--seconds nan", "--seed -1",
        "--operations 0", "--operations -1", "--operations 1.5", "--limit 1,5GiB", "--limit 0",
        "--resource nothing", "--resource host --sleep"}) {
    const Outcome run = Shell{}.run(std::string{"weir stress "} + arguments);
    EXPECT_EQ(run.status, 2) << arguments;
    EXPECT_NE(run.err, "") << arguments;
  }
}

TEST(Stress, CoversSleepSpillsAndTheIdleDelay) {
  WEIR_REQUIRE_GPU();
  const std::string operations = std::to_string(with_swarms(10'000));
  const Outcome run = Shell{}.run("weir stress --sleep --limit 16MiB --json --operations " +
                                  operations + " --resource device,spill=4MiB,idle-delay=5ms");
  EXPECT_EQ(run.status, 0) << run.err;
  EXPECT_THAT(run.out, ContainsRegex("\"sleeps\": [1-9]"));
  EXPECT_THAT(run.out, ContainsRegex("\"peak_spilled_bytes\": [1-9]"));
}

}  // namespace
}  // namespace weir::test

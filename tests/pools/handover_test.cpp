// Memory that moves between streams, and how many fences that takes.
#include <thread>
#include <vector>

#include <weir/resources/device_resource.hpp>

#include "runtime/harness.hpp"
#include "support/support.hpp"

namespace weir::test {
namespace {

std::vector<void*> produce(const Resource& memory, std::size_t bytes, const Stream& stream) {
  std::vector<void*> blocks(32);
  for (void*& block : blocks) block = memory.allocate(bytes, stream);
  return blocks;
}

void consume(const Resource& memory, const std::vector<void*>& blocks, const Stream& stream) {
  std::thread{[&] {
    for (void* block : blocks) memory.deallocate(block, stream);
  }}.join();
}

TEST(Handover, OneFenceCoversAllThatAConsumerHasFreed) {
  WEIR_REQUIRE_GPU();
  const DeviceResource memory{Device{0}, {.limit = 64_MiB}};
  const Stream producer{Device{0}};
  const Stream consumer{Device{0}};
  const std::vector<void*> first = produce(memory, 2_MiB, producer);
  const Stall stall{consumer.handle()};
  consume(memory, first, consumer);
  void* block = memory.allocate(2_MiB, producer);
  EXPECT_EQ(memory.statistics().pending_bytes, 62_MiB);
  memory.deallocate(block, producer);
}

TEST(Handover, AProducerOfSmallBlocksStopsGrowing) {
  WEIR_REQUIRE_GPU();
  const DeviceResource memory{Device{0}};
  const Stream producer{Device{0}};
  const Stream consumer{Device{0}};
  std::size_t settled = 0;
  for (int round = 0; round < 100; ++round) {
    consume(memory, produce(memory, 256_KiB, producer), consumer);
    consumer.synchronize();
    if (round == 20) settled = memory.statistics().held_bytes;
  }
  EXPECT_EQ(memory.statistics().held_bytes, settled);
}

TEST(Handover, OneFenceCoversAllThatAnotherStreamOfTheThreadHas) {
  WEIR_REQUIRE_GPU();
  const DeviceResource memory{Device{0}, {.limit = 64_MiB}};
  const Stream first{Device{0}};
  const Stream second{Device{0}};
  const std::vector<void*> blocks = produce(memory, 2_MiB, first);
  const Stall stall{first.handle()};
  for (void* block : blocks) memory.deallocate(block, first);
  void* block = memory.allocate(2_MiB, second);
  EXPECT_EQ(memory.statistics().pending_bytes, 62_MiB);
  memory.deallocate(block, second);
}

TEST(Handover, ARequestWithNoStreamGrowsRatherThanWaitForABusyStream) {
  WEIR_REQUIRE_GPU();
  const DeviceResource memory{Device{0}};
  const Stream busy{Device{0}};
  void* large = memory.allocate(600_MiB, busy);
  const Stall stall{busy.handle()};
  memory.deallocate(large, busy);
  void* block = memory.allocate(2_MiB, no_stream);
  EXPECT_FALSE(is_idle(busy.handle()));
  EXPECT_LE(memory.statistics().pending_bytes, 2_MiB);
  memory.deallocate(block, no_stream);
}

}  // namespace
}  // namespace weir::test

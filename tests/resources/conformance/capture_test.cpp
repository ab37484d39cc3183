// Other threads, and their captures.
#include <atomic>
#include <deque>
#include <random>
#include <utility>

#include "resources/conformance/fixture.hpp"

namespace weir::test {
namespace {

constexpr CUstreamCaptureMode modes[] = {CU_STREAM_CAPTURE_MODE_GLOBAL,
                                         CU_STREAM_CAPTURE_MODE_THREAD_LOCAL,
                                         CU_STREAM_CAPTURE_MODE_RELAXED};

WEIR_SCENARIO(ACaptureSurvivesUseOfAResource, .without = free_may_wait, .streams = gpu_streams) {
  for (const CUstreamCaptureMode mode : modes) {
    for (const bool on_this_thread : {true, false}) {
      const TestStream captured{owned};
      const Resource older = make();
      retire(filled(older, 20_MiB, captured, 1), 1);
      RawCapture capture{captured.get(), mode};
      const auto use = [&](int) {
        const TestStream stream{kind};
        for (const Resource& memory : {make(), older}) {
          Buffer small = filled(memory, 1_KiB, stream, 2);
          retire(filled(memory, 20_MiB, stream, 3), 3);
          retire(std::move(small), 2);
          stream.wait();
          EXPECT_GT(memory.largest_request(), 0U);
          const Statistics statistics = memory.statistics();
          EXPECT_TRUE(statistics.live_bytes == 0 || !has(counts_live));
          memory.reset_peaks();
          memory.trim();
        }
      };
      on_this_thread ? use(0) : on_threads(1, use);
      EXPECT_EQ(capture.end(), CUDA_SUCCESS) << "mode " << mode << ", own " << on_this_thread;
    }
  }
}

WEIR_SCENARIO(ABlockingCaptureSurvivesAFreeOnTheLegacyStream, .with = is_heap, .streams = legacy) {
  const Resource memory = make();
  const TestStream stream{kind};
  const RawStream blocking{0, CU_STREAM_DEFAULT};
  for (const CUstreamCaptureMode mode : modes) {
    Buffer old = filled(memory, 20_MiB, stream, 1);
    expect(old.data(), old.size(), 1, stream.get());
    RawCapture capture{blocking, mode};
    old.close();
    memory.trim();
    EXPECT_EQ(capture.end(), CUDA_SUCCESS) << "mode " << mode;
  }
}

WEIR_SCENARIO(ABlockingCaptureSurvivesReuseOnTheLegacyStream, .with = is_heap,
              .without = host_accessible, .streams = legacy) {
  const Resource memory = make();
  const Stream declared = Stream::legacy(Device{0});
  const RawStream blocking{0, CU_STREAM_DEFAULT};
  // It frees enough at once for the stream to be fenced.
  const auto churn = [&](StreamRef stream) {
    std::array<void*, 4> blocks{};
    for (void*& block : blocks) block = memory.allocate(12_MiB, stream);
    for (void* block : blocks) memory.deallocate(block, stream);
  };
  churn(declared);
  for (const CUstreamCaptureMode mode : modes) {
    RawCapture capture{blocking, mode};
    churn(declared);
    churn(CU_STREAM_LEGACY);
    on_threads(1, [&](int) { churn(declared); });  // It has no current context.
    EXPECT_EQ(capture.end(), CUDA_SUCCESS) << "mode " << mode;
  }
  EXPECT_EQ(memory.statistics().live_bytes, 0U);
}

/// Captures again and again, in each mode, for as long as `work` runs on another thread.
void capture_during(const TestStream& stream, const std::function<void()>& between,
                    const std::function<void(int)>& work, int rounds) {
  std::atomic<bool> done{false};
  std::atomic<int> captures{0};
  int broken = 0;
  // No guard is certain against a graph that is destroyed during a free; see docs/threads.md.
  std::deque<RawCapture> kept;
  on_threads(2, [&](int index) {
    // Whichever thread ends first, even by an exception, ends the other.
    const std::unique_ptr<std::atomic<bool>, void (*)(std::atomic<bool>*)> end{
        &done, [](std::atomic<bool>* flag) { *flag = true; }};
    for (int round = 0; index == 0 && round < rounds; ++round) {
      while (captures <= round / 4 && !done) std::this_thread::yield();
      work(round);
    }
    for (; index == 1 && !done; ++captures) {
      between();
      RawCapture& capture = kept.emplace_back(stream.get(), modes[captures % 3]);
      std::this_thread::yield();
      broken += capture.end() != CUDA_SUCCESS ? 1 : 0;
    }
  });
  EXPECT_EQ(broken, 0) << "of " << captures << " captures";
}

WEIR_SCENARIO(CapturesSurviveFreesOnOtherStreams, .without = free_may_wait,
              .streams = owned | raw) {
  constexpr int rounds = 120;
  const Resource memory = make();
  const TestStream captured{owned};
  const TestStream own{kind};
  std::vector<Buffer> old;
  while (old.size() < rounds) old.push_back(filled(memory, 100_KiB, own, 1));
  capture_during(
      captured,
      [&] {
        Buffer{memory, 17_MiB, captured}.close();
      },
      [&](int round) {
        retire(std::move(old[static_cast<std::size_t>(round)]), 1);
        // These two want what the capturing stream has cached.
        Buffer{memory, 17_MiB, own}.close();
        if (round % 4 == 0) memory.trim();
      },
      rounds);
}

// The other kinds give the stream work in a free, and CUDA does not let that race a capture.
WEIR_SCENARIO(CapturesSurviveFreesOnTheirOwnStream, .with = is_heap, .streams = owned) {
  constexpr int rounds = 200;
  const Resource memory = make();
  const TestStream captured{kind};
  std::vector<Buffer> old;
  while (old.size() < rounds) old.push_back(filled(memory, 100_KiB, captured, 1));
  capture_during(
      captured, [] {}, [&](int round) { old[static_cast<std::size_t>(round)].close(); }, rounds);
  const TestStream other{kind};
  retire(filled(memory, rounds * 100_KiB, other, 2), 2);
}

WEIR_SCENARIO(AFreeKeepsOffACaptureThatEndsWhileItWatches, .with = is_heap, .streams = owned) {
  WEIR_REQUIRE_SIM();
  const Resource memory = make();
  const TestStream captured{kind};
  Buffer old = filled(memory, 100_KiB, captured, 1);
  std::optional<RawCapture> capture{std::in_place, captured.get(), CU_STREAM_CAPTURE_MODE_RELAXED};
  const std::size_t touches = sim().calls("cuStreamGetCaptureInfo");
  int looks = 0;
  sim().before("cuStreamIsCapturing", [&] {
    if (++looks == 3) capture.reset();  // The fast and the slow path each look once first.
  });
  on_threads(1, [&](int) { old.close(); });
  sim().before("cuStreamIsCapturing", {});
  EXPECT_FALSE(capture);
  EXPECT_EQ(sim().calls("cuStreamGetCaptureInfo"), touches);
}

WEIR_SCENARIO(ThreadsMixEveryOperation, .streams = owned | raw | none) {
  constexpr int threads = 4;
  struct Block {
    Buffer buffer;
    std::uint32_t word = 0;
  };
  const Resource memory = make_tight(64_MiB);
  std::deque<TestStream> streams;
  while (streams.size() < threads) streams.emplace_back(kind);
  std::mutex mutex;
  std::vector<Block> shared(24);
  std::atomic<int> served{0};

  on_threads(threads, [&](int index) {
    std::mt19937 random{static_cast<unsigned>(index)};
    const TestStream& stream = streams[static_cast<std::size_t>(index)];
    for (int step = 0; step < 150; ++step) {
      const std::size_t most = random() % 16 == 0 ? 24_MiB : 4_MiB >> random() % 14;
      Block block{.word = static_cast<std::uint32_t>(random())};
      try {
        block.buffer = filled(memory, 1 + random() % most, stream, block.word);
        ++served;
      } catch (const OutOfMemory&) {  // The live blocks alone can pass the limit.
      }
      {
        const std::lock_guard lock{mutex};
        std::swap(block, shared[random() % shared.size()]);
      }
      if (random() % 32 == 0) memory.trim(random() % 32_MiB);
      if (random() % 32 == 0 && has(is_heap)) {
        EXPECT_LE(memory.largest_request(), 64_MiB);
        EXPECT_LE(memory.statistics().peak_held_bytes, 64_MiB);
      }
      if (block.buffer.is_closed()) continue;
      if (kind != none) order_after(stream.get(), block.buffer.stream().handle());
      expect(block.buffer.data(), block.buffer.size(), block.word, stream.get());
      if (random() % 2 == 0) {
        block.buffer.set_stream(stream);
      } else {
        block.buffer.use_on(stream);
      }
    }
  });
  EXPECT_GT(served, threads * 100);
}

}  // namespace
}  // namespace weir::test

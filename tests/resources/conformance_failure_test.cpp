// Failing driver calls, bad frees, and the cap on views.
#include <algorithm>
#include <chrono>
#include <utility>

#include "resources/conformance_fixture.hpp"

namespace weir::test {
namespace {

constexpr std::size_t most_views = 1024;

/// A full heap of single pages, in which each new pair of holes needs a new view.
class Board {
 public:
  static constexpr std::size_t bytes = 56 * page;

  Board(const Resource& memory, const TestStream& stream) : memory_{memory}, stream_{stream} {
    while (pages_.size() < bytes / page) pages_.emplace_back(memory, page, stream);
  }

  /// Fills the last pair of holes, and opens the next.
  void advance() {
    for (Buffer& buffer : pages_) {
      if (buffer.is_closed()) buffer = Buffer{memory_, page, stream_};
    }
    std::ranges::sort(pages_, {}, [](const Buffer& buffer) { return buffer.data(); });
    if (++second_ == pages_.size()) second_ = ++first_ + 2;
    pages_.at(first_).close();
    pages_.at(second_).close();
    stream_.wait();
  }
  void build_views(std::size_t count) {
    while (memory_.statistics().views_built < count) {
      advance();
      Buffer{memory_, 2 * page, stream_}.close();
    }
  }

 private:
  const Resource& memory_;
  const TestStream& stream_;
  std::vector<Buffer> pages_;
  std::size_t first_ = 0;
  std::size_t second_ = 1;
};

/// Runs `step` with its `nth` driver call failing. If that makes it throw, nothing may have been
/// taken, and a second try must work. Returns false if it made fewer calls.
bool with_failure(const Resource& memory, CUresult code, std::size_t nth,
                  const std::function<void()>& step) {
  const Statistics before = memory.statistics();
  const sim::Live live = sim().live();
  CUcontext context = current_context();
  // The library repeats this call for a set time, which would otherwise make hundreds of steps.
  sim().before("cuStreamIsCapturing",
               [] { std::this_thread::sleep_for(std::chrono::microseconds{50}); });
  sim().fail(sim::any_call, code, nth);
  bool threw = true;
  try {
    step();
    threw = false;
  } catch (const DriverError& error) {
    EXPECT_EQ(error.code(), code);
  } catch (const OutOfMemory&) {
  }
  const bool struck = !sim().failure_pending();
  sim().clear_failures();
  EXPECT_EQ(current_context(), context);
  if (threw) {
    EXPECT_EQ(memory.statistics().live_bytes, before.live_bytes);
    EXPECT_LE(memory.statistics().held_bytes, before.held_bytes);
    EXPECT_LE(sim().live().device_bytes, live.device_bytes);
    EXPECT_LE(sim().live().mappings, live.mappings);
    step();
  }
  return struck;
}

/// Calls `attempt` for each code and each call in turn, for as long as it returns true.
void sweep(const std::function<bool(CUresult code, std::size_t nth)>& attempt) {
  for (const CUresult code : {CUDA_ERROR_OUT_OF_MEMORY, CUDA_ERROR_UNKNOWN}) {
    std::size_t nth = 1;
    for (; !testing::Test::HasFailure(); ++nth) {
      SCOPED_TRACE("call " + std::to_string(nth) + " fails with " + std::to_string(code));
      bool struck = false;
      ASSERT_NO_THROW(struck = attempt(code, nth));
      if (!struck) break;
    }
    EXPECT_GT(nth, 1U);
  }
}

void expect_nothing_left(const Resource& memory, const sim::Live& before) {
  memory.reclaim();
  memory.trim();
  EXPECT_EQ(memory.statistics().held_bytes, 0U);
  const sim::Live now = sim().live();
  EXPECT_LE(now.handles, before.handles);
  EXPECT_LE(now.mappings, before.mappings);
  EXPECT_LE(now.allocations, before.allocations);
}

WEIR_SCENARIO(S17_GrowingSurvivesAnyFailedCall, .streams = gpu_streams) {
  WEIR_REQUIRE_SIM();
  const TestStream stream{kind};
  const sim::Live before = sim().live();
  sweep([&](CUresult code, std::size_t nth) {
    const Resource memory = subject.make(unlimited);
    Buffer buffer;
    const bool struck = with_failure(memory, code, nth, [&] { buffer = {memory, 5_MiB, stream}; });
    write(buffer.data(), 5_MiB, 1, stream.get());
    retire(std::move(buffer), 1);
    finish();
    if (has(is_heap)) expect_nothing_left(memory, before);
    return struck;
  });
}

WEIR_SCENARIO(S17_StitchingSurvivesAnyFailedCall, .with = stitches, .streams = gpu_streams) {
  WEIR_REQUIRE_SIM();
  const TestStream stream{kind};
  const TestStream other{other_kind()};
  const sim::Live before = sim().live();
  sweep([&](CUresult code, std::size_t nth) {
    // The request needs a hole of its own stream, one of another, and the last page of the limit.
    const Resource memory = make(5 * page);
    Buffer own = filled(memory, page, stream, 1);
    Buffer between = filled(memory, page, stream, 2);
    Buffer foreign = filled(memory, page, other, 3);
    Buffer last = filled(memory, page, stream, 4);
    Stall hold{other.get()};
    sim().before("cuEventSynchronize", [&] { hold.release(); });  // the last resort
    retire(std::move(own), 1);
    retire(std::move(foreign), 3);
    Buffer view;
    const bool struck = with_failure(memory, code, nth, [&] { view = {memory, 3 * page, stream}; });
    write(view.data(), 3 * page, 5, stream.get());
    sim().before("cuEventSynchronize", {});
    hold.release();
    other.wait();
    EXPECT_EQ(memory.statistics().views_built, 1U);
    retire(std::move(view), 5);
    retire(std::move(between), 2);
    retire(std::move(last), 4);
    finish();
    expect_nothing_left(memory, before);
    return struck;
  });
}

WEIR_SCENARIO(S17_FreeingAndTrimmingSurviveAnyFailedCall, .with = is_heap, .streams = gpu_streams) {
  WEIR_REQUIRE_SIM();
  const TestStream stream{kind};
  const sim::Live before = sim().live();
  sweep([&](CUresult code, std::size_t nth) {
    const Resource memory = make(4 * page);
    Buffer first = filled(memory, page, stream, 1);
    Buffer kept = filled(memory, page, stream, 2);
    Buffer gone = filled(memory, 2 * page, stream, 3);
    if (has(stitches)) {
      first.close();
      gone.close();
      gone = filled(memory, 3 * page, stream, 3);
    }
    const bool struck = with_failure(memory, code, nth, [&] {
      // Freed bytes are not a change that a failed trim must undo.
      try {
        gone.close();
        stream.wait();
        memory.trim();
      } catch (const std::exception&) {
        memory.trim();
      }
    });
    first.close();
    retire(std::move(kept), 2);
    finish();
    expect_nothing_left(memory, before);
    return struck;
  });
}

WEIR_SCENARIO(S17_EvictingSurvivesAnyFailedCall, .with = stitches, .streams = owned) {
  WEIR_REQUIRE_SIM();
  const Resource memory = make(Board::bytes);
  const TestStream stream{kind};
  const sim::Live before = sim().live();
  {
    Board board{memory, stream};
    board.build_views(most_views + 1);
    sweep([&](CUresult code, std::size_t nth) {
      board.advance();
      Buffer view;
      const bool struck = with_failure(memory, code, nth, [&] {
        view = {memory, 2 * page, stream};
      });
      write(view.data(), 2 * page, 1, stream.get());
      retire(std::move(view), 1);
      return struck;
    });
    EXPECT_GT(memory.statistics().views_evicted, 2U);
  }
  finish();
  expect_nothing_left(memory, before);
}

WEIR_SCENARIO(S10_ViewsAreCapped, .with = stitches, .streams = owned | raw | none) {
  const Resource memory = make(Board::bytes);
  const TestStream stream{kind};
  Board board{memory, stream};
  board.build_views(most_views + 300);
  const Statistics statistics = memory.statistics();
  EXPECT_EQ(statistics.views_built - statistics.views_evicted, most_views);
  EXPECT_EQ(statistics.peak_held_bytes, Board::bytes);
  board.advance();
  retire(filled(memory, 2 * page, stream, 2), 2);
}

WEIR_SCENARIO(S20_ABadFreeIsReportedAndChangesNothing, .with = reports_bad_frees,
              .streams = all_streams) {
  const Resource memory = make();
  const Resource stranger = make();
  const TestStream stream{kind};
  for (const std::size_t bytes : {1_KiB, 20_MiB}) {
    Buffer kept = filled(memory, bytes, stream, 1);
    Buffer foreign = filled(stranger, bytes, stream, 2);
    void* freed = memory.allocate(bytes, stream);
    memory.deallocate(freed, bytes, stream);
    const std::size_t live = memory.statistics().live_bytes;
    int local = 0;
    for (void* bad :
         std::initializer_list<void*>{freed, foreign.data(), &local, kept.data<char>() + 1,
                                      kept.data<char>() + 256, pointer_to(unlimited - 255)}) {
      memory.deallocate(bad, bytes, stream);
      EXPECT_EQ(reports.take().size(), 1U) << bad;
    }
    EXPECT_EQ(memory.statistics().live_bytes, live);
    // Had the block been freed twice, these two would be the same.
    Buffer first = filled(memory, bytes, stream, 3);
    retire(filled(memory, bytes, stream, 4), 4);
    retire(std::move(first), 3);
    retire(std::move(foreign), 2);
    retire(std::move(kept), 1);
  }
}

}  // namespace
}  // namespace weir::test

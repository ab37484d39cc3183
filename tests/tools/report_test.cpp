// What a report says, and where it goes. report_browser_test.cpp looks at what it shows.

#include <gmock/gmock.h>

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include <weir/runtime/units.hpp>

#include "tools/log_writer.hpp"
#include "tools/report_support.hpp"
#include "tools/shell.hpp"

namespace weir::test {
namespace {

using nlohmann::json;
using testing::HasSubstr;

enum TileColumn { tile_bytes, tile_pages, tile_live, tile_stitched, tile_block };
enum IntervalColumn { last_event, least_live, most_live, most_held, fullest_line };

std::size_t total(const json& rows, const auto& column) {
  std::size_t sum = 0;
  for (const json& row : rows) sum += row.at(column).template get<std::size_t>();
  return sum;
}

std::size_t highest(const json& rows, IntervalColumn column) {
  std::size_t top = 0;
  for (const json& row : rows) top = std::max(top, row.at(column).get<std::size_t>());
  return top;
}

class Report : public testing::Test {
 protected:
  /// Returns the recording of the first run.
  json report(const std::string& command, int status = 0) {
    const Outcome outcome = shell_.run(command + " --report page.html");
    EXPECT_EQ(outcome.status, status) << outcome.err;
    EXPECT_THAT(outcome.err, HasSubstr("wrote the report to page.html"));
    run_ = json_in(shell_.read("page.html"), "data").at("runs").at(0);
    return run_.at("recording");
  }
  void write_one_block() { LogWriter{shell_.path("log")}.allocate(1000); }

  Shell shell_;
  json run_;
  const std::string replay_ = "weir replay --resource host ";
};

TEST_F(Report, EveryPartAddsUpToThePeakOfARealJob) {
  for (const std::string spec : {"host", "host,log=copy", "device,stitch=false", "device-pool"}) {
    SCOPED_TRACE(spec);
    const json recording =
        report(simulated + "weir replay traces/serve_streams.csv.xz --resource " + spec);
    constexpr std::size_t peak = 3954615424;
    EXPECT_EQ(recording["moment"]["live"], peak);
    EXPECT_EQ(recording["moment"]["line"], 11847);
    EXPECT_EQ(recording["moment"]["time"], "00:00:01.900804");
    EXPECT_EQ(highest(recording["timeline"], most_live), peak);
    EXPECT_EQ(highest(recording["timeline"], most_held), run_["peak_held_bytes"]);
    EXPECT_EQ(recording["timeline"].back()[last_event], 23596);
    EXPECT_EQ(total(recording["sizes"], "bytes"), peak);
    EXPECT_EQ(total(recording["streams"], "bytes"), peak);
    EXPECT_EQ(recording["streams"].size(), 5U);

    const json& tiles = recording["tiles"];
    EXPECT_EQ(total(tiles, tile_live), peak);
    for (const json& tile : tiles) ASSERT_LE(tile[tile_live], tile[tile_bytes]);
    EXPECT_EQ(total(tiles, tile_stitched) > 0, spec.starts_with("host"));
    EXPECT_EQ(recording["has_pages"], spec != "device-pool");
    if (recording["has_pages"]) {
      EXPECT_EQ(total(tiles, tile_bytes), recording["moment"]["held"]);
    }
  }
}

TEST_F(Report, PutsAStitchedBlockOnThePagesOfTheHolesThatItFills) {
  {
    LogWriter log{shell_.path("log")};
    std::vector<LogWriter::Block> blocks;
    for (int i = 0; i < 5; ++i) blocks.push_back(log.allocate(32_MiB));
    log.free(blocks[1]);
    log.free(blocks[3]);
    const auto stitched = log.allocate(96_MiB);
    // None of this may show.
    log.free(stitched);
    log.free(blocks[0]);
    log.allocate(40_MiB);
  }
  const json recording = report("cat log | " + replay_ + "-");
  std::size_t offset = 0;
  for (const json& tile : recording["tiles"]) {
    const bool in_view = offset / 32_MiB % 2 == 1;
    ASSERT_EQ(tile[tile_live], tile[tile_bytes]) << offset;
    ASSERT_EQ(tile[tile_stitched], in_view ? tile[tile_bytes] : json(0)) << offset;
    ASSERT_EQ(tile[tile_block], in_view ? 96_MiB : 32_MiB) << offset;
    offset += tile[tile_bytes].get<std::size_t>();
  }
  EXPECT_EQ(offset, 192_MiB);
  EXPECT_EQ(recording["largest"][0], json({96_MiB, 9, 0}));
}

TEST_F(Report, KeepsAPeakAndADipOfOneEvent) {
  {
    LogWriter log{shell_.path("log")};
    auto base = log.allocate(1_MiB);
    for (std::size_t i = 0; i < 10'000; ++i) {
      log.free(log.allocate(i == 3001 ? 5_MiB : i == 9000 ? 9_MiB : 1, 64 * i));
      if (i != 5003) continue;
      log.free(base);
      base = log.allocate(1_MiB);
    }
  }
  const json recording = report(replay_ + "log");
  std::vector<std::pair<std::size_t, std::size_t>> peaks;
  int dips = 0;
  for (const json& row : recording["timeline"]) {
    if (row[most_live] > 2_MiB) peaks.emplace_back(row[fullest_line], row[most_live]);
    dips += row[least_live] == 0;
  }
  EXPECT_THAT(peaks,
              testing::ElementsAre(testing::Pair(6005, 6_MiB), testing::Pair(18005, 10_MiB)));
  EXPECT_EQ(dips, 1);
  EXPECT_LE(recording["timeline"].size(), 1024U);
  EXPECT_EQ(recording["streams"].size(), 257U);
  EXPECT_EQ(total(recording["streams"], "allocations"), 10'002U);
}

TEST_F(Report, CountsSizesAndStreams) {
  shell_.write("log",
               "Action,Pointer,Size,Stream,Thread\nallocate,a,0,0,1\nallocate,b,256,0x2,7\n"
               "allocate,c,257,0x50,1\nallocate,d,1024,0x50,1\nfree,c,257,0x1,1\n"
               "allocate,e,1025,0x50,1\n");
  const json recording = report(replay_ + "log --repeat 2");
  EXPECT_EQ(recording["sizes"], json::parse(R"([
      {"power": 8, "allocations": 4, "peak": 256, "bytes": 256, "blocks": 1},
      {"power": 10, "allocations": 4, "peak": 1281, "bytes": 1024, "blocks": 1},
      {"power": 12, "allocations": 2, "peak": 1025, "bytes": 1025, "blocks": 1}])"));
  EXPECT_EQ(recording["streams"][0]["name"], "legacy");
  EXPECT_EQ(recording["streams"][1]["name"], "thread 7");
  EXPECT_EQ(recording["streams"][2], json::parse(R"({"name": "0x50", "allocations": 6,
      "peak": 2049, "bytes": 2049, "blocks": 2, "freed_elsewhere": 2})"));
  EXPECT_EQ(recording["timeline"].size(), 12U);
}

TEST_F(Report, ShowsTheMomentThatMemoryRanOut) {
  {
    LogWriter log{shell_.path("log")};
    log.free(log.allocate(40_MiB));
    log.allocate(10_MiB);
    log.allocate(60_MiB);
    log.allocate(1);
  }
  const json recording = report(replay_ + "log --limit 64MiB", 1);
  EXPECT_EQ(run_["status"], "out of memory");
  EXPECT_EQ(run_["events"], 3);
  EXPECT_EQ(run_["peak_live_bytes"], 40_MiB);
  EXPECT_EQ(recording["refused"], 60_MiB);
  EXPECT_EQ(recording["moment"]["line"], 5);
  EXPECT_EQ(total(recording["tiles"], tile_live), 10_MiB);
  EXPECT_EQ(total(recording["tiles"], tile_bytes), 40_MiB);
}

TEST_F(Report, RefusesAPathBeforeItReadsTheLog) {
  shell_.write("log", "no log");
  ASSERT_EQ(shell_.run("ln -s log link && ln log twin && ln -s loop loop").status, 0);
  const std::vector<std::pair<std::string, const char*>> cases{
      {"log --report absent/page.html", "No such file"},
      {"log --report log/page.html", "Not a directory"},
      {"log --report traces", "is a directory"},
      {"log --report loop", "symbolic links"},
      {"log --report ''", "no file name"},
      {"log --report -", "no file name"},
      {"log --report ./log", "the log itself"},
      {"log --report link", "the log itself"},
      {"log --report twin", "the log itself"},
      {"- --report log <log", "the log itself"},
      {"log --compare --resource host,log=twin", "the log itself"},
      {"- --compare --resource host,log=log <log", "the log itself"},
  };
  for (const auto& [arguments, cause] : cases) {
    const Outcome outcome = shell_.run(replay_ + arguments);
    EXPECT_EQ(outcome.status, 2) << arguments;
    EXPECT_THAT(outcome.err, HasSubstr(cause)) << arguments;
  }
  EXPECT_EQ(shell_.read("log"), "no log");
}

TEST_F(Report, AFailedRunLeavesTheFolderAsItWas) {
  shell_.write("bad", "no log");
  shell_.write("empty", "Action,Pointer,Size,Stream\n");
  shell_.write("old.html", "old");
  const std::string before = shell_.run("ls -A").out;
  EXPECT_EQ(shell_.run(replay_ + "bad --report old.html").status, 2);
  EXPECT_EQ(shell_.run(replay_ + "bad --report new.html").status, 2);
  const Outcome full =
      shell_.run("trap '' XFSZ; ulimit -f 8; " + replay_ + "empty --report old.html");
  EXPECT_EQ(full.status, 3);
  EXPECT_THAT(full.err, HasSubstr("cannot write the report to old.html"));
  EXPECT_THAT(full.out, HasSubstr("peak live"));
  EXPECT_EQ(shell_.read("old.html"), "old");
  EXPECT_EQ(shell_.run("ls -A").out, before);
}

TEST_F(Report, KeepsLinksModesAndPipes) {
  write_one_block();
  const Outcome outcome = shell_.run(
      "umask 022; echo old >old; chmod 600 old; ln -s old link; mkfifo pipe; cat pipe >piped & "
      "for to in link new pipe; do " +
      replay_ + "log --report $to >/dev/null; done; wait; stat -c '%a %F' old new link pipe");
  EXPECT_EQ(outcome.out, "600 regular file\n644 regular file\n777 symbolic link\n644 fifo\n");
  for (const char* name : {"old", "new", "piped"}) {
    EXPECT_THAT(shell_.read(name), testing::EndsWith("</html>\n")) << name;
  }
}

}  // namespace
}  // namespace weir::test

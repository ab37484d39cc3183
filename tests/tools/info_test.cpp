#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "support/cuda.hpp"
#include "tools/shell.hpp"

namespace weir::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

nlohmann::json report_with(const std::string& settings) {
  const Outcome outcome = Shell{}.run(settings + " weir info --json");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.err, "");
  return nlohmann::json::parse(outcome.out);
}

TEST(Info, WithNoGpuOnlyHostIsSupported) {
  const std::string no_gpu = "CUDA_VISIBLE_DEVICES=-1 WEIR_SIM_DEVICES=0";
  const auto report = report_with(no_gpu);
  EXPECT_TRUE(report["devices"].empty());
  EXPECT_FALSE(report["numa_nodes"].empty());
  EXPECT_EQ(report["resources"].size(), 10U);
  for (const auto& row : report["resources"]) {
    EXPECT_EQ(row["supported"], row["name"] == "host") << row;
    EXPECT_EQ(row["reason"].is_null(), row["name"] == "host") << row;
  }
  const std::string text = Shell{}.run(no_gpu + " weir info").out;
  EXPECT_THAT(text, ContainsRegex("\npinned-pool +- +no +no usable CUDA driver"));
  EXPECT_THAT(text, ContainsRegex("\nhost +- +yes"));
}

TEST(Info, ItListsEachGpu) {
  WEIR_REQUIRE_GPU();
  const auto report = report_with("");
  EXPECT_EQ(report["devices"].size(), device_count());
  EXPECT_EQ(report["resources"].size(), 9 * device_count() + 1);
  EXPECT_EQ(report["resources"][0]["supported"], true);
}

TEST(Info, ItSaysWhichGpuLacksWhat) {
  WEIR_REQUIRE_SIM();
  const auto report = report_with("WEIR_SIM_MISSING=host_register@1 WEIR_SIM_NUMA_NODES=2");
  EXPECT_EQ(report["devices"][1]["numa_node"], 1);
  for (const auto& row : report["resources"]) {
    const bool lacks = row["name"] == "pinned" && row["device"] == 1;
    EXPECT_EQ(row["supported"], !lacks) << row;
    if (lacks) {
      EXPECT_THAT(row["reason"].get<std::string>(), HasSubstr("`pinned-plain`"));
    }
  }
}

}  // namespace
}  // namespace weir::test

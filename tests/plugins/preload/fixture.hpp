// These tests call only the driver, as a program that knows nothing of weir does. CTest runs them
// with and without `weir run --preload`. The suites named LikeTheDriver* must pass both ways.
#pragma once

#include <dlfcn.h>
#include <gtest/gtest.h>

#include <weir/resources/default_resource.hpp>

#include "plugins/driver_calls.hpp"
#include "runtime/harness.hpp"
#include "support/support.hpp"

namespace weir::test {

inline bool is_preloaded() {
  return dlsym(driver_library(), "weir_preload_get_proc_address") != nullptr;
}

inline CUdeviceptr allocate(std::size_t bytes) {
  CUdeviceptr address = 0;
  check(cuda().mem_alloc(&address, bytes));
  return address;
}

inline CUdeviceptr allocate_on(CUstream stream, std::size_t bytes) {
  CUdeviceptr address = 0;
  check(cuda().mem_alloc_async(&address, bytes, stream));
  return address;
}

inline std::uint64_t attribute_of(CUdeviceptr address, CUpointer_attribute attribute) {
  std::uint64_t value = 0;
  void* answer = &value;
  check(cuda().pointer_get_attributes(1, &attribute, &answer, address));
  return value;
}

inline std::pair<CUdeviceptr, std::size_t> range_of(CUdeviceptr address) {
  std::pair<CUdeviceptr, std::size_t> range;
  check(WEIR_CALL(cuMemGetAddressRange, 3020, 0)(&range.first, &range.second, address));
  return range;
}

inline const Resource& heap() { return default_resource(Device{0}); }
inline bool is_weirs(CUdeviceptr address) { return heap().owns(pointer_to(address)); }

/// A block of 120 MiB, which under the preload is stitched from three holes.
inline CUdeviceptr allocate_stitched() {
  std::array<CUdeviceptr, 6> blocks{};
  for (CUdeviceptr& block : blocks) block = allocate(40_MiB);
  for (const std::size_t odd : {1, 3, 5}) check(cuda().mem_free(blocks[odd]));
  const std::size_t views = heap().statistics().views_built;
  const CUdeviceptr stitched = allocate(120_MiB);
  if (is_preloaded() && heap().name() == "device") {
    EXPECT_GT(heap().statistics().views_built, views);
  }
  for (const std::size_t even : {0, 2, 4}) check(cuda().mem_free(blocks[even]));
  return stitched;
}

class LikeTheDriver : public testing::Test {
 protected:
  void SetUp() override {
    WEIR_REQUIRE_GPU();
    check(cuda().ctx_set_current(primary_context()));
  }
  void TearDown() override {
    if (IsSkipped() || !is_preloaded()) return;
    heap().set_limit(unlimited);
    heap().reclaim();
    heap().trim();
    EXPECT_EQ(heap().statistics().live_bytes, 0U);
  }
};

class Preloaded : public LikeTheDriver {
 protected:
  void SetUp() override {
    if (!is_preloaded()) GTEST_SKIP() << "needs `weir run --preload`";
    LikeTheDriver::SetUp();
  }
};

}  // namespace weir::test

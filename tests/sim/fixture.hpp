// What the simulated driver's own tests share.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <optional>
#include <thread>
#include <vector>

#include "support/support.hpp"

namespace weir::test {

using weir::sim::Fault;
using Faults = std::vector<Fault>;

inline constexpr std::size_t page = std::size_t{2} << 20;
inline constexpr CUmemLocation gpu0{CU_MEM_LOCATION_TYPE_DEVICE, 0};
inline constexpr CUmemLocation gpu1{CU_MEM_LOCATION_TYPE_DEVICE, 1};
inline constexpr CUmemLocation node0{CU_MEM_LOCATION_TYPE_HOST_NUMA, 0};

inline Faults take_faults() {
  Faults faults;
  for (const auto& violation : sim().take_violations()) faults.push_back(violation.fault);
  return faults;
}

inline bool eventually(const std::atomic<bool>& flag) {
  for (int tries = 0; tries < 10'000 && !flag; ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds{1});
  }
  return flag;
}

inline void raise_flag(void* flag) { *static_cast<std::atomic<bool>*>(flag) = true; }

inline CUmemGenericAllocationHandle create_page(CUmemLocation location = gpu0) {
  const CUmemAllocationProp properties{.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = location};
  CUmemGenericAllocationHandle handle = 0;
  check(cuda().mem_create(&handle, page, &properties, 0));
  return handle;
}

/// A page at an address of its own, which device 0 may read and write.
class Mapping {
 public:
  explicit Mapping(CUmemGenericAllocationHandle handle) {
    check(cuda().mem_address_reserve(&address, page, 0, 0, 0));
    check(cuda().mem_map(address, page, 0, handle, 0));
    grant(gpu0, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
  }
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping() {
    if (mapped_) {
      cuda().ctx_synchronize();
      unmap();
    }
    EXPECT_EQ(cuda().mem_address_free(address, page), CUDA_SUCCESS);
  }

  void grant(CUmemLocation location, CUmemAccess_flags flags) const {
    const CUmemAccessDesc access{location, flags};
    check(cuda().mem_set_access(address, page, &access, 1));
  }
  void unmap() {
    EXPECT_EQ(cuda().mem_unmap(address, page), CUDA_SUCCESS);
    mapped_ = false;
  }
  [[nodiscard]] char* data() const { return static_cast<char*>(pointer_to(address)); }

  CUdeviceptr address = 0;

 private:
  bool mapped_ = true;
};

/// Holds for the real driver too: a current context, two streams, an event and a page of memory.
class DriverTest : public testing::Test {
 protected:
  void SetUp() override {
    WEIR_REQUIRE_GPU();
    context_.emplace();
    a = a_.emplace();
    b = b_.emplace();
    check(cuda().event_create(&event, CU_EVENT_DISABLE_TIMING));
    check(cuda().mem_alloc(&address, page));
    memory = static_cast<char*>(pointer_to(address));
  }

  void TearDown() override {
    if (address == 0) return;
    cuda().ctx_synchronize();
    cuda().mem_free(address);
    cuda().event_destroy(event);
  }

  CUstream a = nullptr;
  CUstream b = nullptr;
  CUevent event = nullptr;
  CUdeviceptr address = 0;
  char* memory = nullptr;

 private:
  std::optional<ContextScope> context_;
  std::optional<RawStream> a_;
  std::optional<RawStream> b_;
};

/// For what only the simulation can show.
class SimTest : public DriverTest {
 protected:
  void SetUp() override {
    WEIR_REQUIRE_SIM();
    DriverTest::SetUp();
  }
};

}  // namespace weir::test

// What libraries ask about an address, and the IPC handles that they then make.
#include <cstring>
#include <set>

#include "buffers/sharing/partner.hpp"
#include "plugins/preload/fixture.hpp"

namespace weir::test {
namespace {

CUipcMemHandle handle_of(CUdeviceptr address) {
  CUipcMemHandle handle{};
  check(WEIR_CALL(cuIpcGetMemHandle, 4010, 0)(&handle, address));
  return handle;
}

CUresult try_to_open(CUdeviceptr& address, const CUipcMemHandle& handle) {
  return WEIR_CALL(cuIpcOpenMemHandle, 11000, 0)(&address, handle,
                                                 CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
}

CUresult close_handle(CUdeviceptr address) {
  return WEIR_CALL(cuIpcCloseMemHandle, 4010, 0)(address);
}

void send_handle(const Line& line, const CUipcMemHandle& handle) {
  line.send(std::as_bytes(std::span{&handle, 1}));
}

CUipcMemHandle receive_handle(const Line& line) {
  CUipcMemHandle handle{};
  std::memcpy(&handle, line.receive().data(), sizeof handle);
  return handle;
}

CUdeviceptr open_handle(const CUipcMemHandle& handle) {
  CUdeviceptr address = 0;
  check(try_to_open(address, handle));
  return address;
}

void fill_now(CUdeviceptr address, std::size_t bytes, std::uint32_t word) {
  fill(pointer_to(address), bytes, word, CU_STREAM_LEGACY);
  check(cuda().ctx_synchronize());
}

bool holds(CUdeviceptr address, std::size_t bytes, std::uint32_t word) {
  return Readback{pointer_to(address), bytes, CU_STREAM_LEGACY}.all_equal(word);
}

void expect_one_allocation(CUdeviceptr start, std::size_t bytes) {
  for (const CUdeviceptr inside : {start, start + bytes / 2, start + bytes - 1}) {
    EXPECT_EQ(range_of(inside), std::pair(start, bytes));
    EXPECT_EQ(attribute_of(inside, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR), start);
    EXPECT_EQ(attribute_of(inside, CU_POINTER_ATTRIBUTE_RANGE_SIZE), bytes);
    EXPECT_EQ(attribute_of(inside, CU_POINTER_ATTRIBUTE_BUFFER_ID),
              attribute_of(start, CU_POINTER_ATTRIBUTE_BUFFER_ID));
    EXPECT_EQ(attribute_of(inside, CU_POINTER_ATTRIBUTE_CONTEXT), address_of(primary_context()));
    EXPECT_EQ(attribute_of(inside, CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE), 1U);
    EXPECT_EQ(attribute_of(inside, CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES), 0U);
    CUmemGenericAllocationHandle page = 0;
    EXPECT_EQ(cuda().mem_retain_allocation_handle(&page, pointer_to(inside)),
              CUDA_ERROR_INVALID_VALUE);
  }
}

TEST_F(LikeTheDriver, AnAddressLeadsToItsWholeAllocation) {
  const CUdeviceptr stitched = allocate_stitched();
  expect_one_allocation(stitched, 120_MiB);
  const CUdeviceptr small = allocate(1000);
  expect_one_allocation(small, 1000);
  for (const CUdeviceptr address : {stitched, small}) check(cuda().mem_free(address));
}

TEST_F(LikeTheDriver, EachAllocationHasAFreshBufferId) {
  std::set<unsigned long long> ids;
  for (int round = 0; round < 3; ++round) {
    const CUdeviceptr address = allocate(1_KiB);
    unsigned long long id = 0;
    check(WEIR_CALL(cuPointerGetAttribute, 4000, 0)(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, address));
    EXPECT_TRUE(ids.insert(id).second);
    check(cuda().mem_free(address));
  }
}

TEST_F(LikeTheDriver, MemoryOperationsCanBeMadeSynchronous) {
  const CUdeviceptr address = allocate(1_MiB);
  const unsigned on = 1;
  check(WEIR_CALL(cuPointerSetAttribute, 6000, 0)(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, address));
  EXPECT_EQ(attribute_of(address, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS), 1U);
  check(cuda().mem_free(address));
}

TEST_F(LikeTheDriver, AHandleOpensTheWholeAllocationInAnotherProcess) {
  const Partner importer{[](const Line& line) {
    for (const std::size_t bytes : {120_MiB, 120_MiB - 6_MiB, 4_MiB}) {
      const CUipcMemHandle handle = receive_handle(line);
      const CUdeviceptr address = open_handle(handle);
      EXPECT_EQ(open_handle(handle), address);
      check(close_handle(address));
      EXPECT_EQ(range_of(address + bytes - 1), std::pair(address, bytes));
      EXPECT_TRUE(holds(address, bytes, bytes / 1_MiB));
      fill(pointer_to(address), bytes, 7, CU_STREAM_LEGACY);
      check(close_handle(address));
      EXPECT_NE(close_handle(address), CUDA_SUCCESS);
      line.signal();
    }
  }};
  for (const std::size_t bytes : {120_MiB, 120_MiB - 6_MiB, 4_MiB}) {
    const CUdeviceptr address = bytes == 120_MiB ? allocate_stitched() : allocate(bytes);
    fill_now(address, bytes, bytes / 1_MiB);
    const CUipcMemHandle handle = handle_of(address + 1_MiB);
    EXPECT_EQ(std::memcmp(handle.reserved, handle_of(address).reserved, sizeof handle), 0);
    CUdeviceptr own = 0;
    EXPECT_EQ(try_to_open(own, handle), CUDA_ERROR_INVALID_CONTEXT);
    send_handle(importer, handle);
    importer.await();
    EXPECT_TRUE(holds(address, bytes, 7));
    check(cuda().mem_free(address));
  }
}

// MPI libraries keep a peer's handle open until they see another for the same address.
TEST_F(Preloaded, AnAddressThatIsReusedAtAnotherSizeGetsAnotherHandle) {
  const Partner importer{[](const Line& line) {
    const CUipcMemHandle first = receive_handle(line);
    const CUdeviceptr stale = open_handle(first);
    line.signal();
    const CUdeviceptr fresh = open_handle(receive_handle(line));
    check(close_handle(stale));
    EXPECT_EQ(range_of(fresh), std::pair(fresh, 40_MiB));
    EXPECT_TRUE(holds(fresh, 40_MiB, 2));
    check(close_handle(fresh));
    Reports reports;
    CUdeviceptr address = 0;
    EXPECT_EQ(try_to_open(address, first), CUDA_ERROR_INVALID_VALUE);
    EXPECT_EQ(reports.take().size(), 1U);
    line.signal();
  }};
  const CUdeviceptr first = allocate(4_MiB);
  send_handle(importer, handle_of(first));
  importer.await();
  check(cuda().mem_free(first));
  const CUdeviceptr second = allocate(40_MiB);
  EXPECT_EQ(second, first);
  fill_now(second, 40_MiB, 2);
  send_handle(importer, handle_of(second));
  importer.await();
  check(cuda().mem_free(second));
}

TEST_F(Preloaded, ADamagedHandleIsRefused) {
  const Partner importer{[](const Line& line) {
    const CUipcMemHandle handle = receive_handle(line);
    Reports reports;
    for (std::size_t byte = 0; byte < sizeof handle; ++byte) {
      if (byte >= 8 && byte < 24) continue;  // These would name the socket of no exporter.
      CUipcMemHandle damaged = handle;
      damaged.reserved[byte] ^= 1;
      CUdeviceptr address = 0;
      EXPECT_NE(try_to_open(address, damaged), CUDA_SUCCESS) << "byte " << byte;
    }
    reports.take();
    line.signal();
  }};
  const CUdeviceptr address = allocate(4_MiB);
  send_handle(importer, handle_of(address));
  importer.await();
  check(cuda().mem_free(address));
}

TEST_F(Preloaded, AHandleOpensOnAnotherGpu) {
  WEIR_REQUIRE_PEERS();
  const Partner importer{[](const Line& line) {
    check(cuda().ctx_set_current(primary_context(1)));
    const CUdeviceptr address = open_handle(receive_handle(line));
    EXPECT_TRUE(holds(address, 4_MiB, 4));
    check(close_handle(address));
    line.signal();
  }};
  const CUdeviceptr address = allocate(4_MiB);
  fill_now(address, 4_MiB, 4);
  send_handle(importer, handle_of(address));
  importer.await();
  check(cuda().mem_free(address));
}

TEST_F(Preloaded, ABlockThatAFrameworkHasFromTheHeapIsAnAllocationToo) {
  constexpr std::array sizes{std::size_t{1000}, 31_KiB, 33_KiB, 900_KiB, 3_MiB, 70_MiB};
  const Partner importer{[&](const Line& line) {
    for (const std::size_t bytes : sizes) {
      const CUdeviceptr address = open_handle(receive_handle(line));
      EXPECT_TRUE(holds(address, bytes, bytes));
      check(close_handle(address));
      line.signal();
    }
  }};
  std::set<std::uint64_t> ids;
  for (const std::size_t bytes : sizes) {
    void* before = heap().allocate(bytes, no_stream);
    const CUdeviceptr address = address_of(heap().allocate(bytes, no_stream));
    expect_one_allocation(address, bytes);
    EXPECT_TRUE(ids.insert(attribute_of(address, CU_POINTER_ATTRIBUTE_BUFFER_ID)).second);
    fill_now(address, bytes, bytes);
    send_handle(importer, handle_of(address + bytes - 1));
    importer.await();
    for (void* block : {before, pointer_to(address)}) heap().deallocate(block, no_stream);
  }
}

TEST_F(Preloaded, AHeapOfExtentsHasHandlesToo) {
  setenv("WEIR_CONF", "stitch=false", 1);
  const Partner exporter{[](const Line& line) {
    const std::array blocks{allocate(1_KiB), allocate(1_KiB)};
    ASSERT_EQ(heap().name(), "device,stitch=false");
    fill_now(blocks[1], 1_KiB, 9);
    send_handle(line, handle_of(blocks[1]));
    line.await();
  }};
  unsetenv("WEIR_CONF");
  const CUdeviceptr address = open_handle(receive_handle(exporter));
  EXPECT_TRUE(holds(address, 1_KiB, 9));
  check(close_handle(address));
  exporter.signal();
}

TEST_F(LikeTheDriver, AProcessWithoutWeirGetsAnErrorForWeirsHandleButCanSendItsOwn) {
  if (!is_preloaded() && std::getenv("WEIR_TEST_PARTNER") == nullptr) GTEST_SKIP();
  const std::string preload = is_preloaded() ? std::getenv("LD_PRELOAD") : "";
  const std::string path = is_preloaded() ? std::getenv("LD_LIBRARY_PATH") : "";
  unsetenv("LD_PRELOAD");
  setenv("LD_LIBRARY_PATH", path.substr(std::min(path.find(':'), path.size())).c_str(), 1);
  const Partner plain{[](const Line& line) {
    ASSERT_FALSE(is_preloaded());
    CUdeviceptr address = 0;
    EXPECT_NE(try_to_open(address, receive_handle(line)), CUDA_SUCCESS);
    address = allocate(4_MiB);
    fill_now(address, 4_MiB, 6);
    send_handle(line, handle_of(address));
    line.await();
  }};
  setenv("LD_PRELOAD", preload.c_str(), 1);
  setenv("LD_LIBRARY_PATH", path.c_str(), 1);
  const CUdeviceptr own = allocate(4_MiB);
  send_handle(plain, handle_of(own));
  const CUdeviceptr theirs = open_handle(receive_handle(plain));
  EXPECT_TRUE(holds(theirs, 4_MiB, 6));
  check(close_handle(theirs));
  plain.signal();
  check(cuda().mem_free(own));
}

}  // namespace
}  // namespace weir::test

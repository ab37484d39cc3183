// Virtual memory, pools and pointer attributes, on either driver.
#include "sim/fixture.hpp"

namespace weir::test {
namespace {

using DriverMemory = DriverTest;

constexpr std::size_t chunk = 16 * page;

class RawPool {
 public:
  explicit RawPool(CUmemLocation location = gpu0, std::size_t most = 0) {
    const CUmemPoolProps properties{
        .allocType = CU_MEM_ALLOCATION_TYPE_PINNED, .location = location, .maxSize = most};
    check(cuda().mem_pool_create(&handle, &properties));
  }
  RawPool(const RawPool&) = delete;
  RawPool& operator=(const RawPool&) = delete;
  ~RawPool() { cuda().mem_pool_destroy(handle); }

  CUdeviceptr allocate(std::size_t bytes, CUstream stream) const {
    CUdeviceptr block = 0;
    check(cuda().mem_alloc_from_pool_async(&block, bytes, handle, stream));
    return block;
  }
  [[nodiscard]] cuuint64_t get(CUmemPool_attribute attribute) const {
    cuuint64_t bytes = 0;
    check(cuda().mem_pool_get_attribute(handle, attribute, &bytes));
    return bytes;
  }

  CUmemoryPool handle = nullptr;
};

// The memory type, whether it is managed, and whether it has a host address.
using Kind = std::tuple<unsigned, bool, bool>;

Kind kind_of(CUdeviceptr address) {
  CUpointer_attribute attributes[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                      CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                      CU_POINTER_ATTRIBUTE_HOST_POINTER};
  unsigned type = 0;
  unsigned managed = 0;
  void* host = nullptr;
  void* answers[] = {&type, &managed, &host};
  check(cuda().pointer_get_attributes(3, attributes, answers, address));
  return {type, managed != 0, host != nullptr};
}

TEST_F(DriverMemory, APageHasTheSameBytesAtEachAddress) {
  const auto handle = create_page();
  const Mapping home{handle};
  const Mapping view{handle};
  check(cuda().mem_release(handle));
  fill(home.data(), page, 6, a);
  EXPECT_TRUE(Readback(view.data(), page, a).all_equal(6));
}

TEST_F(DriverMemory, TheCpuReadsWhatTheGpuWroteToANumaPage) {
  auto handle = create_page(node0);
  const Mapping mapping{handle};
  check(cuda().mem_release(handle));
  mapping.grant(node0, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
  check(cuda().memset_d16_async(mapping.address, 0x0707, page / 2, a));
  synchronize(a);
  EXPECT_EQ(mapping.data()[page - 1], 7);
  EXPECT_EQ(kind_of(mapping.address), Kind(CU_MEMORYTYPE_HOST, false, true));

  unsigned long long access = 0;
  check(cuda().mem_get_access(&access, &gpu0, mapping.address));
  EXPECT_EQ(access, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
  CUmemAllocationProp properties{};
  check(cuda().mem_retain_allocation_handle(&handle, mapping.data()));
  check(cuda().mem_get_properties(&properties, handle));
  check(cuda().mem_release(handle));
  EXPECT_EQ(properties.location.type, CU_MEM_LOCATION_TYPE_HOST_NUMA);
}

TEST_F(DriverMemory, PointersTellTheirKind) {
  std::vector<char> host(page);
  EXPECT_EQ(kind_of(address), Kind(CU_MEMORYTYPE_DEVICE, false, false));
  EXPECT_EQ(kind_of(address_of(host.data())), Kind(0, false, true));
  check(cuda().mem_host_register(host.data(), page, 0));
  EXPECT_EQ(kind_of(address_of(host.data()) + 1), Kind(CU_MEMORYTYPE_HOST, false, true));
  EXPECT_EQ(cuda().mem_host_register(host.data(), page, 0),
            CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
  check(cuda().mem_host_unregister(host.data()));
}

TEST_F(DriverMemory, PageableMemoryIsCopiedBeforeTheCallReturns) {
  std::uint32_t word = 11;
  check(cuda().memcpy_async(address, address_of(&word), sizeof word, a));
  word = 0;
  check(cuda().memcpy_async(address_of(&word), address, sizeof word, a));
  EXPECT_EQ(word, 11);
}

TEST_F(DriverMemory, AFreeWaitsForTheDevice) {
  CUdeviceptr block = 0;
  check(cuda().mem_alloc(&block, 2 * page));
  Stall stall{a};
  std::atomic<bool> released = false;
  std::thread releaser{[&] {
    std::this_thread::sleep_for(std::chrono::milliseconds{30});
    released = true;
    stall.release();
  }};
  EXPECT_EQ(cuda().mem_free(block), CUDA_SUCCESS);
  EXPECT_TRUE(released);
  releaser.join();
}

TEST_F(DriverMemory, ManagedMemoryRemembersAdvice) {
  CUdeviceptr managed = 0;
  check(cuda().mem_alloc_managed(&managed, page, CU_MEM_ATTACH_GLOBAL));
  EXPECT_EQ(kind_of(managed), Kind(CU_MEMORYTYPE_DEVICE, true, true));
  const auto get = [&](CUmem_range_attribute attribute) {
    int value = 9;
    check(cuda().mem_range_get_attribute(&value, sizeof value, attribute, managed, page));
    return value;
  };
  EXPECT_EQ(get(CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION), CU_DEVICE_INVALID);
  check(cuda().mem_advise(managed, page, CU_MEM_ADVISE_SET_PREFERRED_LOCATION, gpu0));
  check(cuda().mem_prefetch_async(managed, page, {CU_MEM_LOCATION_TYPE_HOST, 0}, 0, a));
  synchronize(a);
  EXPECT_EQ(get(CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION), 0);
  EXPECT_EQ(get(CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION), CU_DEVICE_CPU);
  EXPECT_EQ(cuda().mem_advise(address, page, CU_MEM_ADVISE_SET_READ_MOSTLY, gpu0),
            CUDA_ERROR_INVALID_VALUE);
  check(cuda().mem_free(managed));
}

TEST_F(DriverMemory, APoolReusesAPendingFreeOnlyInStreamOrder) {
  const RawPool pool;
  const CUdeviceptr first = pool.allocate(page, a);
  const Stall stall{a};
  check(cuda().mem_free_async(first, a));
  const CUdeviceptr unordered = pool.allocate(page, b);
  const CUdeviceptr ordered = pool.allocate(page, a);
  EXPECT_NE(unordered, first);
  EXPECT_EQ(ordered, first);
  check(cuda().mem_free_async(unordered, b));
  check(cuda().mem_free_async(ordered, a));
}

TEST_F(DriverMemory, APoolEmptiesAtASynchronisationUnlessItHasAThreshold) {
  const RawPool pool;
  check(cuda().mem_free_async(pool.allocate(page, a), a));
  synchronize(a);
  EXPECT_EQ(pool.get(CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT), 0);
  EXPECT_EQ(pool.get(CU_MEMPOOL_ATTR_USED_MEM_HIGH), page);
  cuuint64_t threshold = UINT64_MAX;
  check(cuda().mem_pool_set_attribute(pool.handle, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold));
  check(cuda().mem_free_async(pool.allocate(page, a), a));
  synchronize(a);
  EXPECT_EQ(pool.get(CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT), chunk);
  check(cuda().mem_pool_trim_to(pool.handle, 0));
  EXPECT_EQ(pool.get(CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT), 0);
}

TEST_F(DriverMemory, APoolStopsAtItsMaximumSize) {
  const RawPool pool{gpu0, chunk};
  const CUdeviceptr all = pool.allocate(chunk, a);
  CUdeviceptr more = 0;
  EXPECT_EQ(cuda().mem_alloc_from_pool_async(&more, chunk, pool.handle, a),
            CUDA_ERROR_OUT_OF_MEMORY);
  check(cuda().mem_free_async(all, a));
  EXPECT_EQ(cuda().mem_free_async(pool.allocate(page, a), a), CUDA_SUCCESS);
}

TEST_F(DriverMemory, AHostPoolStartsWithNoGpuAccessAndCannotBeCaptured) {
  const RawPool pool{node0};
  CUmemLocation device = gpu0;
  CUmemAccess_flags access{};
  check(cuda().mem_pool_get_access(&access, pool.handle, &device));
  EXPECT_EQ(access, CU_MEM_ACCESS_FLAGS_PROT_NONE);
  const CUmemAccessDesc grant{gpu0, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  check(cuda().mem_pool_set_access(pool.handle, &grant, 1));
  CUdeviceptr block = pool.allocate(64, a);
  fill(pointer_to(block), 64, 12, a);
  synchronize(a);
  EXPECT_EQ(*static_cast<int*>(pointer_to(block)), 12);
  check(cuda().mem_free_async(block, a));

  RawCapture capture{a};
  EXPECT_EQ(cuda().mem_alloc_from_pool_async(&block, 64, pool.handle, a), CUDA_ERROR_NOT_SUPPORTED);
  EXPECT_EQ(capture.end(), CUDA_SUCCESS);
}

}  // namespace
}  // namespace weir::test

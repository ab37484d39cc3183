// examples/rmm.cu checks the same resources against RMM, with each generation of CCCL.
#include <unistd.h>

#include <thread>

#include <weir/plugins/cuda_mr.hpp>

#include "runtime/harness.hpp"
#include "support/support.hpp"

namespace weir::test {
namespace {

using OnDevice = ::cuda::mr::device_accessible;
using OnHost = ::cuda::mr::host_accessible;
using CudaStream = ::cuda::stream_ref;

template <class R, bool on_device, bool on_host>
constexpr bool is_open = ::cuda::mr::resource<R>&& ::cuda::has_property<R, OnDevice> ==
                         on_device&& ::cuda::has_property<R, OnHost> == on_host;

static_assert(is_open<DeviceResource, true, false> && is_open<PoolResource, true, false>);
static_assert(is_open<PinnedResource, true, true> && is_open<HostNumaResource, true, true>);
static_assert(is_open<HostResource, false, true> && is_open<HostAccessible, false, true>);
static_assert(is_open<Resource, false, false> && is_open<LimitAdaptor, false, false>);
static_assert(is_open<Accessible<OnDevice, OnHost>, true, true>);

template <class R>
constexpr bool takes_a_bare_number = requires(R r) {
  r.allocate(1024, 0);
}
|| requires(R r) { r.allocate(1024, 256); }
|| requires(R r) { r.allocate(0, 1024, 256); }
|| requires(R r, void* p) { r.deallocate(p, 1024, 0); }
|| requires(R r, void* p) { r.deallocate(p, 1024); };
static_assert(!takes_a_bare_number<Resource>);

TEST(CudaMr, AZeroIsNeverTakenForAnAlignment) {
  Reports reports;
  const HostResource host;
  const std::size_t zero = 0;
  EXPECT_THROW(static_cast<void>(host.allocate(1024, zero)), InvalidArgument);
  void* block = host.allocate(1024, std::size_t{4096});
  host.deallocate(block, 1024, zero);
  EXPECT_EQ(reports.take().size(), 1U);
  EXPECT_EQ(host.statistics().live_bytes, 1024U);
  host.deallocate(block, 1024, std::size_t{4096});
  EXPECT_EQ(host.statistics().live_bytes, 0U);
}

TEST(CudaMr, APropertyThatIsFalseIsRefused) {
  const LimitAdaptor limited{HostResource{}, 1_MiB};
  EXPECT_TRUE(HostAccessible{limited} == limited);
  EXPECT_TRUE(throws<InvalidArgument>("a GPU cannot use",
                                      [&] { static_cast<void>(DeviceAccessible{limited}); }));
}

/// Resources as other libraries write them. Each notes its calls.
struct Noting {
  void* note(const char* call, std::size_t bytes, std::size_t alignment) const {
    *calls +=
        std::string{call} + " " + std::to_string(bytes) + "/" + std::to_string(alignment) + ";";
    return calls;
  }
  std::string* calls;
};
struct OnlySync : Noting {
  void* allocate(std::size_t n, std::size_t a) const { return note("new", n, a); }
  void deallocate(void*, std::size_t n, std::size_t a) const { note("free", n, a); }
};
struct OldGeneration : OnlySync {
  void* allocate_async(std::size_t n, std::size_t a, CudaStream) const {
    return note("new on", n, a);
  }
  void deallocate_async(void*, std::size_t n, std::size_t a, CudaStream) const {
    note("free on", n, a);
  }
};
struct NewGeneration : Noting {
  void* allocate_sync(std::size_t n, std::size_t a) const { return note("new", n, a); }
  void deallocate_sync(void*, std::size_t n, std::size_t a) const { note("free", n, a); }
  void* allocate(CudaStream, std::size_t n, std::size_t a) const { return note("new on", n, a); }
  void deallocate(CudaStream, void*, std::size_t n, std::size_t a) const { note("free on", n, a); }
};

template <class Foreign>
std::string calls_to() {
  std::string calls;
  Foreign foreign{};
  foreign.calls = &calls;
  const Resource resource = from_cuda_mr(foreign);
  Buffer{resource, 10, Stream{Device{0}}, 512}.close();
  resource.deallocate(resource.allocate(20, no_stream), no_stream);
  return calls;
}

TEST(CudaMr, EveryGenerationCanBackABuffer) {
  WEIR_REQUIRE_GPU();
  Reports reports;
  const std::string ordered = "new on 10/512;free on 10/512;new 20/256;free 20/256;";
  EXPECT_EQ(calls_to<NewGeneration>(), ordered);
  EXPECT_EQ(calls_to<OldGeneration>(), ordered);
  EXPECT_EQ(calls_to<OnlySync>(), "new 10/512;free 10/512;new 20/256;free 20/256;");
}

/// As RMM's pool is: its synchronous calls only use the default stream.
struct OnDefaultStream {
  [[nodiscard]] void* allocate(CudaStream stream, std::size_t n, std::size_t a) const {
    *current_device = Device::current().ordinal();
    return memory.allocate(stream, n, a);
  }
  void deallocate(CudaStream stream, void* p, std::size_t n, std::size_t a) const {
    memory.deallocate(stream, p, n, a);
  }
  [[nodiscard]] void* allocate_sync(std::size_t n, std::size_t a) const {
    return memory.allocate(n, nullptr, a);
  }
  void deallocate_sync(void* p, std::size_t /*n*/, std::size_t /*a*/) const {
    memory.deallocate(p, nullptr);
  }

  DeviceResource memory;
  int* current_device = nullptr;
};

TEST(CudaMr, ABlockWithNoStreamIsReadyForEveryStream) {
  WEIR_REQUIRE_GPU();
  Reports reports;
  int device = -1;
  const Resource resource = from_cuda_mr(OnDefaultStream{DeviceResource{Device{0}}, &device});
  const Stream legacy = Stream::legacy(Device{0});
  Buffer{resource, 4_KiB, legacy}.close();
  Stall stall{legacy};
  const std::jthread timer{[&] {
    usleep(50'000);
    stall.release();
  }};
  const Buffer buffer{resource, 4_KiB, no_stream};
  EXPECT_TRUE(legacy.is_done());
}

TEST(CudaMr, ADefaultStreamsGpuIsCurrentForTheAllocation) {
  WEIR_REQUIRE_GPU();
  Reports reports;
  const Device gpu{device_count() - 1};
  int device = -1;
  const Resource resource = from_cuda_mr(OnDefaultStream{DeviceResource{gpu}, &device});
  Buffer{resource, 4_KiB, Stream::legacy(gpu)}.close();
  EXPECT_EQ(device, gpu.ordinal());
}

TEST(CudaMr, ASynchronousResourceGetsItsBlockBackAfterTheWork) {
  WEIR_REQUIRE_GPU();
  Reports reports;
  struct Synchronous {
    [[nodiscard]] void* allocate_sync(std::size_t n, std::size_t a) const {
      return memory.allocate_sync(n, a);
    }
    void deallocate_sync(void* p, std::size_t n, std::size_t a) const {
      memory.deallocate_sync(p, n, a);
    }
    DeviceResource memory{Device{0}};
  };
  const Resource resource = from_cuda_mr(Synchronous{});
  const RawStream first, second;
  Buffer buffer{resource, 4_KiB, first.get()};
  const void* address = buffer.data();
  EXPECT_EQ(buffer.attributes().kind, MemoryKind::device);
  fill(buffer.data(), 4_KiB, 1, first);
  buffer.close();
  const Buffer next{resource, 4_KiB, second.get()};
  EXPECT_EQ(next.data(), address);
  fill(next.data(), 4_KiB, 2, second);
  EXPECT_TRUE((Readback{next.data(), 4_KiB, second}.all_equal(2)));
}

}  // namespace
}  // namespace weir::test

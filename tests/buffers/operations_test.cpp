#include <gmock/gmock.h>
#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <functional>
#include <vector>

#include <weir/weir.hpp>

#include "support/support.hpp"

namespace weir::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;
using Words = std::vector<std::uint32_t>;

static_assert(std::is_convertible_v<const Words&, ConstSlice>);
static_assert(!std::is_convertible_v<const Words&, Slice>);
static_assert(!std::is_convertible_v<Words&&, ConstSlice>);
static_assert(!std::is_convertible_v<ConstSlice, Slice>);

constexpr std::size_t bytes = 4096;

auto refused(const char* cause) { return ThrowsMessage<InvalidArgument>(HasSubstr(cause)); }

/// Memory that weir did not allocate.
Buffer borrowed(void* pointer, std::function<void()> release) {
  return Buffer::borrow(pointer, bytes,
                        std::shared_ptr<void>{pointer, [release = std::move(release)](void*) {
                                                const ContextScope scope{0};
                                                release();
                                              }});
}

Buffer foreign(MemoryKind kind) {
  const ContextScope scope{0};
  if (kind == MemoryKind::host) {
    const auto words = std::make_shared<Words>(bytes / 4);
    return Buffer::borrow(words->data(), bytes, words);
  }
  if (kind == MemoryKind::pinned) {
    void* pointer = nullptr;
    check(cuda().mem_host_alloc(&pointer, bytes, 0));
    return borrowed(pointer, [=] { cuda().mem_free_host(pointer); });
  }
  CUdeviceptr address = 0;
  check(kind == MemoryKind::device
            ? cuda().mem_alloc(&address, bytes)
            : cuda().mem_alloc_managed(&address, bytes, CU_MEM_ATTACH_GLOBAL));
  return borrowed(pointer_to(address), [=] { cuda().mem_free(address); });
}

Words contents(const ConstSlice& memory, const Stream& stream) {
  Words words(memory.size() / 4);
  copy(words, memory, stream);
  stream.synchronize();
  return words;
}

constexpr std::array kinds{MemoryKind::host, MemoryKind::pinned, MemoryKind::device,
                           MemoryKind::managed};

TEST(WithNoStream, ArraysAreFilledCopiedAndSliced) {
  const HostResource host;
  const Array<std::uint16_t> array{host, 6, no_stream};
  weir::fill(array, std::uint8_t{1}, no_stream);
  weir::fill(array.slice(1, 1), std::uint16_t{7}, no_stream);
  weir::fill(array.slice(4), std::uint32_t{0x00090008}, no_stream);
  const std::vector<std::uint16_t> one{5};
  copy(array.buffer().slice(4).slice(2, 2), one, no_stream);
  EXPECT_THAT(array.span(), ElementsAre(0x101, 7, 0x101, 5, 8, 9));
  EXPECT_EQ(array.buffer().span<std::uint32_t>().size(), 3U);
  EXPECT_EQ(array.slice(6).size(), 0U);
  copy(Buffer{host, 0, no_stream}, array.slice(6), no_stream);
}

TEST(WithNoStream, BadArgumentsAreRefusedAndChangeNothing) {
  const HostResource host;
  Buffer buffer{host, 10, no_stream};
  weir::fill(buffer, 'a', no_stream);
  EXPECT_THAT(
      [&] {
        copy(buffer, Buffer{host, 11, no_stream}, no_stream);
      },
      refused("11 bytes into 10"));
  EXPECT_THAT([&] { copy(buffer.slice(0, 5), buffer.slice(4, 5), no_stream); }, refused("overlap"));
  EXPECT_THAT([&] { weir::fill(buffer, 1.0F, no_stream); }, refused("4-byte elements"));
  EXPECT_THAT([&] { weir::fill(buffer.slice(2), 1.0F, no_stream); }, refused("not aligned"));
  EXPECT_THAT([&] { return buffer.span<double>(); }, refused("8-byte elements"));
  EXPECT_THAT([&] { return buffer.slice(11); }, refused("cannot start"));
  EXPECT_THAT([&] { return buffer.slice(4, SIZE_MAX - 2); }, refused("passes the end"));
  EXPECT_THAT([&] { return Array<int>(host, 2, no_stream).slice(SIZE_MAX / 4 + 1); },
              refused("cannot start"));
  EXPECT_THAT([&] { return Slice(nullptr, 1); }, refused("null"));
  EXPECT_THAT([&] { prefetch(buffer, Place::host(), no_stream); }, refused("not managed"));
  EXPECT_THAT([&] { advise(buffer, Advice::set_read_mostly); }, refused("not managed"));
  EXPECT_THROW(Array<double>(host, SIZE_MAX / 8 + 2, no_stream), OutOfMemory);
  EXPECT_THAT(buffer.span<char>(), Each('a'));
  buffer.close();
  buffer.close();
  EXPECT_THAT([&] { weir::fill(buffer, 'b', no_stream); }, refused("closed"));
}

TEST(WithNoStream, ForeignMemoryReportsTheNodeThatItIsBoundTo) {
  void* page = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  const std::shared_ptr<void> owner{page, [](void* pointer) { munmap(pointer, bytes); }};
  const unsigned long node_0 = 1;
  EXPECT_EQ(Buffer::borrow(page, bytes).attributes().numa_node, -1);
  if (syscall(SYS_mbind, page, bytes, MPOL_BIND, &node_0, 64, 0) != 0)
    GTEST_SKIP() << "needs mbind";
  EXPECT_EQ(Buffer::borrow(page, bytes).attributes().numa_node, 0);
}

TEST(Foreign, EachKindIsRecognised) {
  WEIR_REQUIRE_GPU();
  for (const MemoryKind kind : kinds) {
    const MemoryAttributes found = foreign(kind).attributes();
    EXPECT_EQ(found.kind, kind);
    EXPECT_EQ(found.device, kind == MemoryKind::host ? -1 : 0);
    EXPECT_EQ(found.host_accessible, kind != MemoryKind::device);
    EXPECT_EQ(found.device_accessible, kind != MemoryKind::host);
    EXPECT_EQ(found.managed, kind == MemoryKind::managed);
  }
  const ContextScope scope{0};
  const Buffer page{HostResource{}, bytes, no_stream, bytes};
  check(cuda().mem_host_register(page.data(), bytes, 0));
  EXPECT_EQ(Slice(page.data(), bytes).attributes().kind, MemoryKind::pinned);
  check(cuda().mem_host_unregister(page.data()));
}

TEST(Foreign, HostNumaVirtualMemoryReportsItsNode) {
  WEIR_REQUIRE_GPU();
  const ContextScope scope{0};
  const int node = Device{device_count() - 1}.numa_node();
  const CUmemAllocationProp properties{.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                       .location = {CU_MEM_LOCATION_TYPE_HOST_NUMA, node}};
  const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUmemGenericAllocationHandle handle = 0;
  CUdeviceptr address = 0;
  check(cuda().mem_create(&handle, 2_MiB, &properties, 0));
  check(cuda().mem_address_reserve(&address, 2_MiB, 0, 0, 0));
  check(cuda().mem_map(address, 2_MiB, 0, handle, 0));
  check(cuda().mem_set_access(address, 2_MiB, &access, 1));
  const MemoryAttributes found = Buffer::borrow(pointer_to(address + 512), 8).attributes();
  EXPECT_EQ(found.kind, MemoryKind::pinned);
  EXPECT_EQ(found.numa_node, node);
  EXPECT_TRUE(found.host_accessible);
  check(cuda().mem_unmap(address, 2_MiB));
  check(cuda().mem_release(handle));
  check(cuda().mem_address_free(address, 2_MiB));
}

TEST(Operations, ACopyBetweenAnyTwoKindsFollowsTheFillsBeforeIt) {
  WEIR_REQUIRE_GPU();
  const Stream stream{Device{0}};
  for (const MemoryKind from_kind : kinds) {
    for (const MemoryKind to_kind : kinds) {
      const Buffer from = foreign(from_kind);
      const Buffer to = foreign(to_kind);
      // A stall could not be released, as some of these copies wait for the stream.
      check(cuda().launch_host_func(
          stream, [](void*) { usleep(5000); }, nullptr));
      weir::fill(from, std::uint32_t{0x01020304}, stream);
      weir::fill(from.slice(4, 4), std::uint16_t{0x0506}, stream);
      weir::fill(from.slice(9, 3), std::uint8_t{7}, stream);
      copy(to, from, stream);
      Words expected(bytes / 4, 0x01020304);
      expected[1] = 0x05060506;
      expected[2] = 0x07070704;
      EXPECT_EQ(contents(to, stream), expected) << int(from_kind) << " to " << int(to_kind);
    }
  }
}

TEST(Operations, PageableMemoryIsDoneWithEvenIfTheDriverOnlyQueuesTheCopy) {
  WEIR_REQUIRE_SIM();
  const Stream stream{Device{0}};
  const Buffer memory = foreign(MemoryKind::device);
  sim().set_attribute(0, CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS, 1);
  sim().before("cuMemcpyAsync", [handle = stream.handle()] {
    check(cuda().launch_host_func(
        handle, [](void*) { usleep(20'000); }, nullptr));
  });
  Words words(bytes / 4, 1);
  copy(memory, words, stream);
  words.assign(words.size(), 2);
  copy(words, memory, stream);
  EXPECT_THAT(words, Each(1));
  stream.synchronize();
}

TEST(Operations, WorkOnHostMemoryWaitsForTheStreamAndTheCallerDoesNot) {
  WEIR_REQUIRE_GPU();
  const Stream stream{Device{0}};
  const Buffer pinned = foreign(MemoryKind::pinned);
  Words words(bytes / 4, 1);
  Stall stall{stream};
  weir::fill(words, 2, stream);
  copy(pinned, words, stream);
  EXPECT_THAT(words, Each(1));
  stall.release();
  stream.synchronize();
  EXPECT_THAT(pinned.span<int>(), Each(2));
}

TEST(Operations, DefaultStreamsNeedNoCurrentContextAndDeviceMemoryNeedsAStream) {
  WEIR_REQUIRE_GPU();
  const Buffer memory = foreign(MemoryKind::device);
  Words words(bytes / 4);
  EXPECT_THAT([&] { weir::fill(memory, 1, no_stream); }, refused("Pass a stream"));
  EXPECT_THAT([&] { copy(words, memory, no_stream); }, refused("Pass a stream"));
  weir::fill(memory, 3, nullptr);
  EXPECT_THAT(contents(memory, Stream::legacy(Device{0})), Each(3));
}

TEST(Operations, EachIsCapturedOrRefusedWithTheCaptureIntact) {
  WEIR_REQUIRE_GPU();
  const Device gpu{0};
  const Stream stream{gpu};
  const Buffer device = foreign(MemoryKind::device);
  const Buffer pinned = foreign(MemoryKind::pinned);
  const Buffer result = foreign(MemoryKind::pinned);
  const Buffer managed = foreign(MemoryKind::managed);
  Words pageable(bytes / 4);
  RawCapture capture{stream};
  weir::fill(device, 4, stream);
  copy(pinned, device, stream);
  weir::fill(pinned.slice(0, 4), 5, stream);
  copy(result, pinned, stream);
  advise(managed, Advice::set_read_mostly);
  EXPECT_THROW(weir::fill(pageable, 1, stream), CaptureError);
  EXPECT_THROW(copy(pageable, device, stream), CaptureError);
  EXPECT_THROW(copy(pinned, pageable, stream), CaptureError);
  EXPECT_THROW(prefetch(managed, gpu, stream), CaptureError);
  ASSERT_EQ(capture.end(), CUDA_SUCCESS);
  const RawExec graph{capture.graph()};
  for (int launch = 0; launch < 2; ++launch) {
    weir::fill(result, 0, no_stream);
    graph.launch(stream);
    stream.synchronize();
    EXPECT_EQ(result.span<int>()[0], 5);
    EXPECT_THAT(result.slice(4).span<int>(), Each(4));
  }
}

TEST(Operations, TheDriverHearsOfPrefetchesAndAdvice) {
  WEIR_REQUIRE_GPU();
  const Device gpu{0};
  const Stream stream{gpu};
  const Buffer memory = foreign(MemoryKind::managed);
  const auto ask = [&](CUmem_range_attribute attribute) {
    const ContextScope scope{0};
    stream.synchronize();
    int value = 99;
    check(cuda().mem_range_get_attribute(&value, sizeof value, attribute, address_of(memory.data()),
                                         bytes));
    return value;
  };
  prefetch(memory, gpu, stream);
  EXPECT_EQ(ask(CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION), 0);
  prefetch(memory, Place::host(), stream);
  EXPECT_EQ(ask(CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION), CU_DEVICE_CPU);
  advise(memory, Advice::set_read_mostly);
  advise(memory, Advice::set_preferred_location, gpu);
  advise(memory, Advice::set_accessed_by, gpu);
  EXPECT_EQ(ask(CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY), 1);
  EXPECT_EQ(ask(CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION), 0);
  EXPECT_EQ(ask(CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY), 0);
  advise(memory, Advice::unset_read_mostly);
  advise(memory, Advice::unset_preferred_location);
  advise(memory, Advice::unset_accessed_by, gpu);
  EXPECT_EQ(ask(CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY), 0);
  EXPECT_EQ(ask(CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION), CU_DEVICE_INVALID);
  EXPECT_EQ(ask(CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY), CU_DEVICE_INVALID);
  EXPECT_THAT([&] { prefetch(memory, Place::host(-2), stream); }, refused("node -2"));
  if (!is_simulated()) return;
  EXPECT_THAT([&] { prefetch(memory, Place::host(99), stream); }, refused("node 99"));
  sim().set_attribute(0, CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS, 0);
  EXPECT_THROW(prefetch(memory, gpu, stream), NotSupported);
}

}  // namespace
}  // namespace weir::test

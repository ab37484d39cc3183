// Sharing for a framework, which counts a block's users and orders their streams itself.
#include "plugins/frameworks/ipc.hpp"

#include <cstring>

#include "buffers/sharing/fixture.hpp"
#include "plugins/frameworks/framework.hpp"

namespace weir::test {
namespace {

using detail::get_ipc_handle;
using detail::IpcExport;

bool finds_none(Device /*device*/) { return false; }

std::shared_ptr<void> open_ipc(const IpcExport& shared) {
  const std::shared_ptr<void> base = detail::open_ipc_handle(shared.handle, Device{0}, finds_none);
  return {base, static_cast<char*>(base.get()) + shared.offset};
}

void send_ipc(const Line& line, const IpcExport& shared) {
  line.send(std::as_bytes(std::span{shared.handle}));
  line.send(std::as_bytes(std::span{&shared.offset, 1}));
}

IpcExport receive_ipc(const Line& line) {
  const Bytes handle = line.receive();
  IpcExport shared{{reinterpret_cast<const char*>(handle.data()), handle.size()}};
  std::memcpy(&shared.offset, line.receive().data(), sizeof shared.offset);
  return shared;
}

bool starts_with(const std::shared_ptr<void>& block, std::uint32_t word, const Stream& stream) {
  return Readback{block.get(), 256, stream}.all_equal(word);
}

TEST_F(Sharing, AFrameworkSharesEveryKindOfDeviceMemory) {
  static constexpr std::array specs{"device", "device,stitch=false", "device-pool,handle-type=fd"};
  const Partner importer{[](const Line& line) {
    const Stream stream{Device{0}};
    for (const char* spec : specs) {
      SCOPED_TRACE(spec);
      std::shared_ptr<void> first = open_ipc(receive_ipc(line));
      std::shared_ptr<void> second = open_ipc(receive_ipc(line));
      EXPECT_TRUE(starts_with(first, 1, stream));
      first.reset();
      EXPECT_TRUE(starts_with(second, 2, stream));
      fill(second.get(), 4_KiB, 3, stream);
      second.reset();
      EXPECT_TRUE(stream.is_done());
      line.signal();
    }
    if (!is_simulated()) return;
    EXPECT_EQ(sim().calls("cuIpcOpenMemHandle"), 1U);
    EXPECT_EQ(sim().calls("cuIpcCloseMemHandle"), 1U);
    const sim::Live live = sim().live();
    EXPECT_EQ(live.handles + live.mappings + live.reservations + live.pools, 0U);
  }};
  const Stream stream{Device{0}};
  for (const char* spec : specs) {
    const Resource memory = make_resource(spec);
    const Buffer first = filled(memory, 4_KiB, stream, 1);
    const Buffer second = filled(memory, 4_KiB, stream, 2);
    stream.synchronize();
    const std::array shared{get_ipc_handle(first.data(), 4_KiB),
                            get_ipc_handle(second.data(), 4_KiB)};
    for (const IpcExport& each : shared) send_ipc(importer, each);
    importer.await();
    EXPECT_TRUE(holds(first, 1)) << spec;
    EXPECT_TRUE(holds(second, 3)) << spec;
  }
  const Buffer hidden{make_resource("device,handle-type=none"), 4_KiB, stream};
  EXPECT_TRUE(throws<NotSupported>("handle-type=fd", [&] { get_ipc_handle(hidden.data(), 1); }));
}

TEST_F(Sharing, ABlockOnAMappedPageNeedsNeitherItsExporterNorAWait) {
  Partner exporter{[](const Line& line) {
    const Stream stream{Device{0}};
    const DeviceResource memory{Device{0}};
    std::vector<Buffer> blocks;
    std::vector<IpcExport> shared;
    for (const std::size_t size : {4_KiB, 4_KiB, 2_MiB}) {
      blocks.push_back(filled(memory, size, stream, static_cast<std::uint32_t>(blocks.size())));
      stream.synchronize();
      send_ipc(line, shared.emplace_back(get_ipc_handle(blocks.back().data(), size)));
    }
    line.await();
  }};
  const Stream stream{Device{0}};
  const std::shared_ptr<void> first = open_ipc(receive_ipc(exporter));
  const IpcExport neighbour = receive_ipc(exporter);
  const IpcExport elsewhere = receive_ipc(exporter);
  exporter.kill();
  EXPECT_TRUE(starts_with(open_ipc(neighbour), 1, stream));
  {
    const Stall stall{stream};
    open_ipc(neighbour);
    EXPECT_FALSE(stream.is_done());
  }
  EXPECT_TRUE(throws<Error>("the exporter is gone", [&] { open_ipc(elsewhere); }));
  EXPECT_TRUE(starts_with(first, 0, stream));
}

TEST_F(Sharing, ALastingPageIsImportedOnceAndGoesWithItsRegistrationOrItsExporter) {
  WEIR_REQUIRE_SIM();
  Partner exporter{[](const Line& line) {
    const Stream stream{Device{0}};
    const DeviceResource memory{Device{0}};
    const std::array blocks{filled(memory, 2_MiB, stream, 1), filled(memory, 2_MiB, stream, 2)};
    stream.synchronize();
    std::array shared{get_ipc_handle(blocks[0].data(), 2_MiB, true),
                      get_ipc_handle(blocks[1].data(), 2_MiB, true)};
    for (const IpcExport& each : shared) send_ipc(line, each);
    line.await();
    shared[0] = {};
    line.await();
  }};
  const Stream stream{Device{0}};
  const std::array shared{receive_ipc(exporter), receive_ipc(exporter)};
  for (int round = 0; round < 3; ++round) {
    EXPECT_TRUE(starts_with(open_ipc(shared[0]), 1, stream));
    EXPECT_TRUE(starts_with(open_ipc(shared[1]), 2, stream));
    EXPECT_EQ(sim().live().mappings, 0U);
  }
  EXPECT_EQ(sim().calls("cuMemImportFromShareableHandle"), 2U);
  exporter.signal();
  EXPECT_TRUE(eventually([] { return sim().live().handles == 1; }));
  EXPECT_TRUE(throws<Error>("freed or remapped", [&] { open_ipc(shared[0]); }));
  exporter.kill();
  EXPECT_TRUE(eventually([] { return sim().live().handles == 0; }));
}

/// Exportable virtual memory that is not weir's, with one page at a fixed address.
class OwnPage {
 public:
  OwnPage() { check(cuda().mem_address_reserve(&start_, 4_MiB, 0, 0, 0)); }
  OwnPage(const OwnPage&) = delete;
  OwnPage& operator=(const OwnPage&) = delete;
  ~OwnPage() {
    cuda().mem_unmap(start_, size_);
    cuda().mem_address_free(start_, 4_MiB);
  }

  IpcExport replace(std::size_t size, std::uint32_t word, const Stream& stream) {
    if (size_ != 0) check(cuda().mem_unmap(start_, size_));
    size_ = size;
    const CUmemAllocationProp properties{
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
        .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemGenericAllocationHandle page = 0;
    check(cuda().mem_create(&page, size, &properties, 0));
    check(cuda().mem_map(start_, size, 0, page, 0));
    check(cuda().mem_release(page));
    check(cuda().mem_set_access(start_, size, &access, 1));
    fill(pointer_to(start_), 256, word, stream);
    stream.synchronize();
    return get_ipc_handle(pointer_to(start_), 256);
  }

 private:
  CUdeviceptr start_ = 0;
  std::size_t size_ = 0;
};

TEST_F(Sharing, ANewPageAtAnOldAddressIsNotTakenForTheOldOne) {
  const Partner importer{[](const Line& line) {
    const Stream stream{Device{0}};
    std::vector<std::shared_ptr<void>> blocks;
    for (int i = 0; i < 3; ++i) {
      blocks.push_back(open_ipc(receive_ipc(line)));
      line.signal();
    }
    for (std::uint32_t i = 0; i < 3; ++i) EXPECT_TRUE(starts_with(blocks[i], i, stream)) << i;
    blocks.clear();
    for (int i = 0; i < 2; ++i) {
      const IpcExport stale = receive_ipc(line);
      EXPECT_TRUE(throws<Error>("freed or remapped", [&] { open_ipc(stale); })) << i;
    }
    line.signal();
  }};
  const ContextScope scope;
  const Stream stream{Device{0}};
  OwnPage page;
  std::vector<IpcExport> shared;
  for (std::uint32_t i = 0; i < 3; ++i) {
    // The first block is freed before its page goes, and the second one is not.
    if (i == 1) shared[0].registration.reset();
    send_ipc(importer, shared.emplace_back(page.replace(i == 0 ? 4_MiB : 2_MiB, i, stream)));
    importer.await();
  }
  send_ipc(importer, shared[0]);
  send_ipc(importer, shared[1]);
  importer.await();
}

TEST_F(Sharing, APageThatIsClosedDuringACaptureStaysUntilAfterIt) {
  const Device gpu{0};
  const Stream stream{gpu};
  const Buffer buffer = filled(DeviceResource{gpu}, 4_KiB, stream, 1);
  stream.synchronize();
  const IpcExport shared = get_ipc_handle(buffer.data(), buffer.size());
  std::shared_ptr<void> block = open_ipc(shared);
  const auto is_mapped = [address = block.get()] {
    CUmemGenericAllocationHandle page = 0;
    return cuda().mem_retain_allocation_handle(&page, address) == CUDA_SUCCESS &&
           cuda().mem_release(page) == CUDA_SUCCESS;
  };
  fill(block.get(), 4_KiB, 2, stream);
  const RawStream other;
  detail::announce_capture(gpu);
  RawCapture capture{other};
  block.reset();
  detail::close_idle_ipc_handles(finds_none);
  EXPECT_EQ(capture.end(), CUDA_SUCCESS);
  detail::retract_capture(gpu);
  detail::close_idle_ipc_handles([](Device /*device*/) { return true; });
  EXPECT_TRUE(is_mapped());
  detail::close_idle_ipc_handles(finds_none);
  EXPECT_FALSE(is_mapped());
  EXPECT_TRUE(holds(buffer, 2));
}

TEST_F(Sharing, AForkedChildDropsHandlesWithNoEffect) {
  const Stream stream{Device{0}};
  const Buffer buffer = filled(DeviceResource{Device{0}}, 4_KiB, stream, 1);
  stream.synchronize();
  IpcExport shared = get_ipc_handle(buffer.data(), buffer.size());
  std::shared_ptr<void> block = open_ipc(shared);
  const pid_t child = fork();
  if (child == 0) {
    block.reset();
    shared = {};
    _exit(reports.take().empty() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(starts_with(block, 1, stream));
  block.reset();
  EXPECT_TRUE(starts_with(open_ipc(shared), 1, stream));
}

TEST_F(Sharing, AFrameworkOpensADescriptorOfVersion1AndNoDamagedHandle) {
  const Stream stream{Device{0}};
  Buffer buffer = filled(DeviceResource{Device{0}}, 3_MiB, stream, 1);
  const Export shared{buffer};
  const std::span<const std::byte> bytes = shared.descriptor();
  const IpcExport old{{reinterpret_cast<const char*>(bytes.data()), bytes.size()}};
  EXPECT_TRUE(starts_with(open_ipc(old), 1, stream));
  EXPECT_TRUE(eventually([&] { return shared.importers() == 0; }));

  IpcExport damaged = get_ipc_handle(buffer.data(), buffer.size());
  damaged.handle.back() = 1;
  EXPECT_TRUE(throws<InvalidArgument>("impossible pages", [&] { open_ipc(damaged); }));
  damaged.handle.pop_back();
  EXPECT_TRUE(throws<InvalidArgument>("length", [&] { open_ipc(damaged); }));
}

}  // namespace
}  // namespace weir::test

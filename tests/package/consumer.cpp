#include <vector>

#include <weir/plugins/allocator.hpp>
#include <weir/weir.hpp>

// Options name only the fields that they change, and that draws no warning.
[[maybe_unused]] const weir::DeviceResource::Options device{.limit = 1};
[[maybe_unused]] const weir::PinnedResource::Options pinned{.limit = 1};
[[maybe_unused]] const weir::HostNumaResource::Options host_numa{.pages{.rdma = false}};
[[maybe_unused]] const weir::PoolResource::Options pool{.max_size = 1};
[[maybe_unused]] const weir::StableResource::Options stable{.kind = weir::MemoryKind::pinned};
[[maybe_unused]] const weir::GrowableBuffer::Options growable{.reserve = 1};

int main() {
  const weir::HostResource host;
  const weir::Buffer buffer{host, 600, weir::no_stream};
  const std::vector<int, weir::Allocator<int>> numbers(100, weir::Allocator<int>{host});
  try {
    static_cast<void>(weir::make_resource("no-such-kind"));
  } catch (const weir::InvalidArgument&) {
    return host.statistics().live_bytes == 1000 ? 0 : 1;
  }
  return 1;
}

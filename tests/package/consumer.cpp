#include <vector>

#include <weir/plugins/allocator.hpp>
#include <weir/weir.hpp>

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

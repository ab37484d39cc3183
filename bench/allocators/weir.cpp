// weir through its public interface, with default settings: it takes no memory in advance.

#include <weir/weir.hpp>

#include <optional>

#include "entry.hpp"

namespace weir::bench {
namespace {

template <auto stream>
struct Pointers {
  using Block = void*;

  explicit Pointers(std::size_t /*reserve*/) {}
  void allocate(Block& block, std::size_t size, const Lane& lane) const {
    block = resource.allocate(size, lane.*stream);
  }
  void free(Block& block, std::size_t size, const Lane& lane) const {
    resource.deallocate(block, size, lane.*stream);
  }
  [[nodiscard]] std::size_t peak_held() const { return resource.statistics().peak_held_bytes; }

  DeviceResource resource{Device{0}};
};

struct Buffers {
  using Block = std::optional<Buffer>;

  explicit Buffers(std::size_t /*reserve*/) {}
  void allocate(Block& block, std::size_t size, const Lane& lane) const {
    block.emplace(resource, size, lane.declared);
  }
  void free(Block& block, std::size_t /*size*/, const Lane& /*lane*/) const { block.reset(); }

  DeviceResource resource{Device{0}};
};

const bool declared = enter<Pointers<&Lane::declared>>(Role::weir, "weir::Stream");
const bool raw = enter<Pointers<&Lane::raw>>(Role::weir, "weir, raw handle");
const bool buffers = enter<Buffers>(Role::weir, "weir::Buffer", Logs::no);

}  // namespace
}  // namespace weir::bench

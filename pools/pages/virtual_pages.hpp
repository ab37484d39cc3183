#pragma once

#include <atomic>
#include <optional>
#include <vector>

#include "pools/pages/access.hpp"
#include "pools/pages/page_source.hpp"

namespace weir::detail {

/// Other libraries can take a block of one page as it is, and also one of a GPU's heap that
/// `weir run --preload` shows them as one allocation.
enum class BlockSpan { one_page, one_allocation, several_pages };

/// Pages of CUDA virtual memory: on a GPU, or on a host NUMA node for a GPU.
class VirtualPages final : public PageSource, private Mapper {
 public:
  /// They lie on the host if there is a `node`.
  explicit VirtualPages(Device device, std::optional<int> node = {},
                        const VirtualMemoryOptions& options = {}, std::span<const Peer> peers = {},
                        BlockSpan blocks = BlockSpan::several_pages);

  [[nodiscard]] std::size_t available() const override;
  void check_user(int device) const override;
  void set_access(Peer peer, std::span<const Range> mapped) override;
  PageHandle create(std::size_t bytes) override;
  void release(PageHandle page, std::size_t bytes) override;
  [[nodiscard]] std::unique_ptr<PageSource> clone() const override;
  [[nodiscard]] Mapper* mapper() noexcept override { return this; }

  /// Asks for the next reservation to start there.
  void hint(Address address) noexcept { hint_ = address; }
  /// The other GPUs that can all be given access at once. Throws OutOfMemory if it cannot tell.
  [[nodiscard]] std::vector<Peer> possible_peers() const;

 private:
  VirtualPages(Device device, const CUmemAllocationProp& properties)
      : device_{device}, properties_{properties}, hint_{0} {}

  [[nodiscard]] bool is_on_host() const noexcept { return traits_.attributes.host_accessible; }
  [[nodiscard]] bool is_exportable() const;
  void require_support(Device device) const;
  void require_options(const VirtualMemoryOptions& options) const;
  void choose_granularity(std::size_t wanted);
  void add_defaults(const VirtualMemoryOptions& options, std::optional<int> ucx);
  void try_page(std::span<const CUmemAccessDesc> grants) const;
  void check(const char* call, CUresult result) const;

  Address reserve(std::size_t bytes, std::size_t alignment) override;
  void unreserve(Range range) override;
  void map(Range range, PageHandle page) override;
  void open(Range range) override;
  void unmap(Range range) override;

  Device device_;
  CUmemAllocationProp properties_{};
  AccessTable access_;
  std::atomic<Address> hint_;
};

/// The page of host virtual memory that weir has mapped at `address`; empty if there is none.
/// The driver has no query for this.
Range host_mapping_at(Address address);

}  // namespace weir::detail

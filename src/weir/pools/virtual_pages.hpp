#pragma once

#include <weir/pools/page_source.hpp>
#include <weir/runtime/device.hpp>
#include <weir/runtime/driver.hpp>

namespace weir::detail {

/// Pages of CUDA virtual memory on a GPU.
class VirtualPages final : public PageSource, private Mapper {
 public:
  explicit VirtualPages(Device device);

  [[nodiscard]] std::size_t available() const override { return device_.free_memory(); }
  void check_user(int device) const override;
  PageHandle create(std::size_t bytes) override;
  void release(PageHandle page, std::size_t bytes) override;
  [[nodiscard]] Mapper* mapper() noexcept override { return this; }

 private:
  Address reserve(std::size_t bytes, std::size_t alignment) override;
  void unreserve(Range range) override;
  void map(Range range, PageHandle page) override;
  void open(Range range) override;
  void unmap(Range range) override;

  Device device_;
  CUmemAllocationProp properties_{};
};

}  // namespace weir::detail

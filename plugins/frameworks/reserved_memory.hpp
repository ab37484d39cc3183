// For a framework's backend, like framework.hpp.
#pragma once

#include <cstddef>
#include <memory>

#include <weir/resources/resource.hpp>

namespace weir::detail {

/// A resource's memory and the segments that come from users' own allocators, under one limit.
/// Thread-safe.
class WEIR_API ReservedMemory {
 public:
  /// A foreign segment counts as one page. A resource that is no heap has none of its own.
  struct Figures {
    std::size_t bytes = 0;
    std::size_t peak_bytes = 0;
    std::size_t pages = 0;
    std::size_t peak_pages = 0;
    std::size_t bytes_created = 0;
    std::size_t pages_created = 0;
  };

  explicit ReservedMemory(const Resource& resource);
  ReservedMemory(const ReservedMemory&) = delete;
  ReservedMemory& operator=(const ReservedMemory&) = delete;
  ~ReservedMemory();

  /// The one to allocate from. Unless it is a heap, it has been put behind a limit.
  [[nodiscard]] const Resource& resource() const noexcept;

  /// Makes room for a foreign segment, out of idle memory if need be. Throws OutOfMemory.
  void claim(std::size_t bytes);
  /// One of these two follows each claim.
  void cancel(std::size_t bytes) noexcept;
  void add_segment(std::size_t bytes) noexcept;
  void remove_segment(std::size_t bytes) noexcept;

  [[nodiscard]] std::size_t limit() const noexcept;
  /// Also gives idle memory back while there is more than that.
  void set_limit(std::size_t limit);
  [[nodiscard]] Figures figures() const;
  void reset_peaks();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace weir::detail

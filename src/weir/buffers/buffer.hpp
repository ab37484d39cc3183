#pragma once

#include <cstddef>

#include <weir/resources/resource.hpp>

namespace weir {

class WEIR_API Buffer {
 public:
  Buffer(const Resource& resource, std::size_t bytes, StreamRef stream,
         std::size_t alignment = default_alignment);
  Buffer(Buffer&&) noexcept;
  Buffer& operator=(Buffer&&) noexcept;
  ~Buffer();
  void close() noexcept;
};

}  // namespace weir

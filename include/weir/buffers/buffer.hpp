#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include <weir/buffers/lazy_attributes.hpp>
#include <weir/buffers/slice.hpp>
#include <weir/resources/resource.hpp>
#include <weir/runtime/held_stream.hpp>

namespace weir {

/// Owns a block, and frees it in stream order. It keeps its resource and its Streams alive; a raw
/// stream must be alive when the Buffer is freed. Any number of threads may call its const members.
class WEIR_API Buffer {
 public:
  /// Closed, as after a move.
  Buffer() noexcept = default;
  Buffer(const Resource& resource, std::size_t bytes, StreamRef stream,
         std::size_t alignment = default_alignment);

  /// Owns `pointer`, which came from `resource`. If this throws, the caller still owns it.
  [[nodiscard]] static Buffer adopt(const Resource& resource, void* pointer, std::size_t bytes,
                                    StreamRef stream);
  /// Never frees `pointer`, but keeps `owner` until it is closed.
  [[nodiscard]] static Buffer borrow(void* pointer, std::size_t bytes,
                                     std::shared_ptr<const void> owner = nullptr);

  Buffer(Buffer&& other) noexcept;
  Buffer& operator=(Buffer&& other) noexcept;
  ~Buffer();

  /// Null if it is empty. Like all that follow, it throws InvalidArgument if it is closed.
  template <class T = void>
  [[nodiscard]] T* data() const {
    require_open();
    return static_cast<T*>(pointer_);
  }
  /// In bytes; 0 if it is closed.
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] bool is_closed() const noexcept { return !open_; }

  /// Found on the first call; after that it costs one load.
  [[nodiscard]] const MemoryAttributes& attributes() const {
    return attributes_.get([this] { return query(); });
  }

  /// These own nothing, and are valid while the Buffer is open. Slice has the rules.
  operator Slice() const { return {data(), size_, attributes()}; }
  operator ConstSlice() const { return {data(), size_, attributes()}; }
  [[nodiscard]] Slice slice(std::size_t offset, std::size_t bytes = unlimited) const {
    return operator Slice().slice(offset, bytes);
  }
  template <class T>
  [[nodiscard]] std::span<T> span() const {
    return {data<T>(), detail::checked_count(pointer_, size_, sizeof(T), alignof(T))};
  }

  /// The stream that it will be freed on.
  [[nodiscard]] StreamRef stream() const noexcept { return stream_.get(); }
  /// The caller orders `stream` after the work on the old one, or marks that with use_on().
  void set_stream(StreamRef stream);
  /// The block will be reused only after what `stream` has been given by the time of the free.
  void use_on(StreamRef stream);

  /// Frees it now. Closing it again does nothing.
  void close() noexcept;
  /// Frees it on `stream`, as if that had been set.
  void close(StreamRef stream) noexcept;

 private:
  friend class Export;
  [[noreturn]] static void throw_closed();
  void require_open() const {
    if (!open_) throw_closed();
  }
  [[nodiscard]] MemoryAttributes query() const;
  [[nodiscard]] detail::HeldStream hold(StreamRef stream) const;
  void swap(Buffer& other) noexcept;
  void free(StreamRef stream) noexcept;
  void free_after_others(StreamRef stream) noexcept;

  void* pointer_ = nullptr;
  std::size_t size_ = 0;
  bool open_ = false;
  std::shared_ptr<MemoryResource> resource_;
  std::shared_ptr<const void> owner_;
  detail::HeldStream stream_;
  std::vector<detail::HeldStream> other_streams_;
  detail::LazyAttributes attributes_;
};

}  // namespace weir

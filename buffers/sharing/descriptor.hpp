// The bytes that name an export. docs/sharing.md has the format, which can never change.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include <weir/runtime/attributes.hpp>

namespace weir::detail {

using Id = std::array<std::uint8_t, 16>;

struct Descriptor {
  static constexpr std::size_t length = 256;
  using Bytes = std::array<std::byte, length>;

  /// Names the exporter's socket. It is no path, so a descriptor cannot point at any other.
  Id exporter{};
  /// Random, so only those who were given the descriptor can import.
  Id token{};
  Id gpu{};
  std::uint64_t size = 0;
  /// From the start of the first page, or of the pool's block.
  std::uint64_t offset = 0;
  /// Which of the exporter's pools or cuMemAlloc allocations it is from; 0 for pages of virtual
  /// memory.
  std::uint64_t pool = 0;
  std::int32_t numa_node = -1;
  /// Device or pinned.
  MemoryKind kind = MemoryKind::device;

  [[nodiscard]] Bytes encode() const;
  /// Takes only what encode() gives for valid fields. Throws InvalidArgument.
  [[nodiscard]] static Descriptor parse(std::span<const std::byte> bytes);

  friend bool operator==(const Descriptor&, const Descriptor&) = default;
};

/// A page, or a pool's block, as its exporter knows it.
struct Part {
  /// Random. It lasts while a shared block lies on the part, and is never used for another.
  std::uint64_t id = 0;
  std::uint64_t address = 0;
  std::uint64_t size = 0;

  friend bool operator==(const Part&, const Part&) = default;
};

/// Whether the parts lie side by side, and hold the descriptor's block.
bool fits(const Descriptor& descriptor, std::span<const Part> parts) noexcept;

/// A descriptor of version 2, which frameworks exchange. It names whole parts and no Export, so
/// an importer that has the parts need not ask the exporter anything.
struct PartList {
  /// It has no token and no offset, and the size of all the parts.
  Descriptor descriptor;
  std::vector<Part> parts;
  /// Whether the exporter keeps these pages for as long as their ids last. An importer may then
  /// keep them too, at no cost in memory.
  bool is_lasting = false;

  [[nodiscard]] std::string encode() const;
  /// Whether the bytes claim to be one.
  [[nodiscard]] static bool is_one(std::span<const std::byte> bytes) noexcept;
  /// Throws InvalidArgument.
  [[nodiscard]] static PartList parse(std::span<const std::byte> bytes);
};

/// Writes the checksum of all that precedes it.
void seal(Descriptor::Bytes& bytes);

}  // namespace weir::detail

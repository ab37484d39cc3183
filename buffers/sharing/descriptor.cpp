#include "buffers/sharing/descriptor.hpp"

#include <algorithm>
#include <cstring>
#include <string>
#include <string_view>

#include <weir/runtime/error.hpp>

namespace weir::detail {
namespace {
namespace format {

struct Field {
  std::size_t at;
  std::size_t width;
};

constexpr std::string_view magic = "WEIRSHAR";
constexpr Field version{8, 4}, length{12, 4}, exporter{16, 16}, token{32, 16}, gpu{48, 16},
    size{64, 8}, offset{72, 8}, pool{80, 8}, numa_node{88, 4}, kind{92, 4}, reserved{96, 156},
    checksum{252, 4};

constexpr Field part_id{0, 8}, part_address{8, 8}, part_size{16, 8};
constexpr Field is_lasting{16, 8};
constexpr std::size_t list_header = 24;
constexpr std::size_t first_part = list_header + Descriptor::length;
constexpr std::size_t part_length = 24;

constexpr std::uint64_t this_version = 1;
constexpr std::uint64_t list_version = 2;
constexpr std::uint64_t device_kind = 1;
constexpr std::uint64_t pinned_kind = 2;
constexpr std::uint64_t largest = std::uint64_t{1} << 48U;

std::uint64_t read(std::span<const std::byte> bytes, Field field) {
  std::uint64_t value = 0;
  for (std::size_t i = 0; i < field.width; ++i)
    value |= std::to_integer<std::uint64_t>(bytes[field.at + i]) << 8 * i;
  return value;
}

void write(std::span<std::byte> bytes, Field field, std::uint64_t value) {
  for (std::size_t i = 0; i < field.width; ++i)
    bytes[field.at + i] = static_cast<std::byte>(value >> 8 * i);
}

/// CRC-32, as in zlib.
std::uint32_t checksum_of(std::span<const std::byte> bytes) {
  std::uint32_t crc = ~0U;
  for (const std::byte byte : bytes.first(checksum.at)) {
    crc ^= std::to_integer<std::uint32_t>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1U ^ (crc & 1U) * 0xedb88320U;
  }
  return ~crc;
}

[[noreturn]] void reject(const std::string& cause,
                         const char* advice = "Send the bytes of Export::descriptor() unchanged") {
  throw InvalidArgument{"cannot import: the descriptor " + cause + ". " + advice};
}

void check_frame(std::span<const std::byte> bytes) {
  const auto has = [&] {
    return ": it has " + std::to_string(bytes.size()) + " bytes, not " +
           std::to_string(Descriptor::length);
  };
  if (bytes.size() < exporter.at) reject("is cut short" + has());
  if (std::memcmp(bytes.data(), magic.data(), magic.size()) != 0) reject("is not one of weir's");
  // Before the length, which another version may change.
  if (const std::uint64_t found = read(bytes, version); found != this_version) {
    reject("is of version " + std::to_string(found) + ", and this weir reads version 1",
           "Use the same release in both processes");
  }
  if (bytes.size() < Descriptor::length) reject("is cut short" + has());
  if (bytes.size() > Descriptor::length) reject("is too long" + has());
  if (read(bytes, checksum) != checksum_of(bytes)) reject("is damaged: its checksum is wrong");
  if (read(bytes, length) != Descriptor::length) reject("states a wrong length");
  if (std::ranges::any_of(bytes.subspan(reserved.at, reserved.width),
                          [](std::byte byte) { return byte != std::byte{}; })) {
    reject("uses fields that this weir does not know", "Use the same release in both processes");
  }
}

}  // namespace format
}  // namespace

void seal(Descriptor::Bytes& bytes) {
  format::write(bytes, format::checksum, format::checksum_of(bytes));
}

Descriptor::Bytes Descriptor::encode() const {
  Bytes bytes{};
  std::memcpy(bytes.data(), format::magic.data(), format::magic.size());
  format::write(bytes, format::version, format::this_version);
  format::write(bytes, format::length, length);
  std::memcpy(&bytes[format::exporter.at], exporter.data(), exporter.size());
  std::memcpy(&bytes[format::token.at], token.data(), token.size());
  std::memcpy(&bytes[format::gpu.at], gpu.data(), gpu.size());
  format::write(bytes, format::size, size);
  format::write(bytes, format::offset, offset);
  format::write(bytes, format::pool, pool);
  format::write(bytes, format::numa_node, static_cast<std::uint32_t>(numa_node));
  format::write(bytes, format::kind,
                kind == MemoryKind::device ? format::device_kind : format::pinned_kind);
  seal(bytes);
  return bytes;
}

Descriptor Descriptor::parse(std::span<const std::byte> bytes) {
  format::check_frame(bytes);
  const std::uint64_t kind = format::read(bytes, format::kind);
  Descriptor found{.size = format::read(bytes, format::size),
                   .offset = format::read(bytes, format::offset),
                   .pool = format::read(bytes, format::pool),
                   .numa_node = static_cast<std::int32_t>(format::read(bytes, format::numa_node)),
                   .kind = kind == format::device_kind ? MemoryKind::device : MemoryKind::pinned};
  std::memcpy(found.exporter.data(), &bytes[format::exporter.at], found.exporter.size());
  std::memcpy(found.token.data(), &bytes[format::token.at], found.token.size());
  std::memcpy(found.gpu.data(), &bytes[format::gpu.at], found.gpu.size());

  if (kind != format::device_kind && kind != format::pinned_kind) {
    format::reject("names an unknown kind of memory");
  }
  if (found.size == 0 || found.size > format::largest || found.offset > format::largest) {
    format::reject("has an impossible size or offset");
  }
  if (found.numa_node < -1 || (kind == format::device_kind && found.numa_node != -1)) {
    format::reject("has an impossible NUMA node");
  }
  return found;
}

bool fits(const Descriptor& descriptor, std::span<const Part> parts) noexcept {
  if (parts.empty() || (descriptor.pool != 0 && parts.size() != 1)) return false;
  if (parts.front().address > std::uint64_t{1} << 63U) return false;
  std::uint64_t total = 0;
  for (const Part& part : parts) {
    if (part.size == 0 || part.size > format::largest - total) return false;
    if (part.address != parts.front().address + total) return false;
    total += part.size;
  }
  return descriptor.offset + descriptor.size <= total;
}

std::string PartList::encode() const {
  std::string text(format::first_part + parts.size() * format::part_length, '\0');
  const std::span bytes = std::as_writable_bytes(std::span{text});
  format::magic.copy(text.data(), format::magic.size());
  format::write(bytes, format::version, format::list_version);
  format::write(bytes, format::length, bytes.size());
  format::write(bytes, format::is_lasting, is_lasting ? 1 : 0);
  std::ranges::copy(descriptor.encode(), bytes.begin() + format::list_header);
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const std::span entry = bytes.subspan(format::first_part + i * format::part_length);
    format::write(entry, format::part_id, parts[i].id);
    format::write(entry, format::part_address, parts[i].address);
    format::write(entry, format::part_size, parts[i].size);
  }
  return text;
}

bool PartList::is_one(std::span<const std::byte> bytes) noexcept {
  return bytes.size() >= format::list_header &&
         std::memcmp(bytes.data(), format::magic.data(), format::magic.size()) == 0 &&
         format::read(bytes, format::version) == format::list_version;
}

PartList PartList::parse(std::span<const std::byte> bytes) {
  constexpr const char* advice = "Send the handle unchanged";
  if (!is_one(bytes) || format::read(bytes, format::length) != bytes.size() ||
      bytes.size() < format::first_part ||
      (bytes.size() - format::first_part) % format::part_length != 0) {
    format::reject("does not have the length that it states", advice);
  }
  PartList found{Descriptor::parse(bytes.subspan(format::list_header, Descriptor::length))};
  if (format::read(bytes, format::is_lasting) > 1) format::reject("has unknown flags", advice);
  found.is_lasting = format::read(bytes, format::is_lasting) != 0;
  for (std::size_t at = format::first_part; at < bytes.size(); at += format::part_length) {
    const std::span entry = bytes.subspan(at);
    found.parts.push_back({format::read(entry, format::part_id),
                           format::read(entry, format::part_address),
                           format::read(entry, format::part_size)});
  }
  if (!fits(found.descriptor, found.parts)) format::reject("lists impossible pages", advice);
  return found;
}

}  // namespace weir::detail

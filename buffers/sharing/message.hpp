// What an exporter and an importer say to each other.
//
// The first message on a connection decides what it is for:
// - `claims`: all of an importer's claims on the exporter's blocks, and the order of their work.
//   Later messages but `withdrawn` have a claim's number in `value`. No thread on it calls CUDA.
// - `files`: requests for the files of parts. `pages`, `pool`, `allocation` or `error` answers.
// - `hello`: a single import in version 1 of the protocol, which the first release speaks.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "buffers/sharing/descriptor.hpp"

namespace weir::detail {

/// Other releases rely on its layout and on the numbers of its types.
struct Message {
  static constexpr std::size_t most_files = 32;
  static constexpr std::size_t most_parts = most_files / 2;

  enum class Type : std::uint64_t {
    hello = 1,  ///< From the importer, with the descriptor in `bytes`.
    unknown,    ///< No open export has that descriptor.
    error,      ///< The exporter failed, for the reason in `bytes`.
    pages,      ///< Some pages, a file and a size each. In version 1, `value` is the size of all.
    pool,       ///< A pool's file, and the block: the driver's `bytes`, and an identity in `value`.
    more,       ///< From the importer, for the next pages. Only in version 1.
    pending,    ///< One of the next two will follow.
    ready,      ///< The exporter's work is over.
    faulted,    ///< The exporter's work failed.
    done,       ///< The importer's work is over.
    goodbye,    ///< The importer no longer uses the block.
    claims,     ///< From the importer. The exporter repeats it, or hangs up if it has version 1.
    parts,      ///< The next parts of a block. They precede `pending`, `ready` or `faulted`.
    files,      ///< From the importer, with the parts that it lacks.
    allocation,  ///< The CUDA IPC handle of memory from cuMemAlloc, in `bytes`.
    withdrawn,   ///< From the exporter, with parts on which no shared block lies any more.
  };

  /// Lists at most most_parts of them.
  [[nodiscard]] static Message listing(Type type, std::span<const Part> parts);
  [[nodiscard]] std::vector<Part> listed() const;
  [[nodiscard]] static Message failure(std::string_view cause) noexcept;

  Type type{};
  std::uint64_t value = 0;
  std::array<std::uint64_t, most_files> sizes{};
  Descriptor::Bytes bytes{};
};

// The importer's errors.

/// Throws unless there is an answer, and it is neither `unknown` nor `error`.
Message require_answer(std::optional<Message> answer);
/// Throws unless `news` is `ready`. Anything but `faulted` means that the exporter died.
void require_ready(Message::Type news);
/// For an answer that does not fit the descriptor.
void require_valid(bool is_right);

}  // namespace weir::detail

#include "tools/stress/mover.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include <weir/buffers/operations.hpp>

namespace weir::tools {
namespace {

struct KernelMove {
  void* to;
  const void* from;
  std::uint32_t size;
  std::uint32_t word;
};
using KernelMoves = std::array<KernelMove, 128>;
static_assert(sizeof(KernelMove) == 24 && sizeof(KernelMoves) == 3072, "as in the kernel");

constexpr unsigned threads_per_move = 256;
/// One thread block would be slow on more, so a larger move is split.
constexpr std::size_t largest_kernel_move = 512_KiB;

// Thread block i does move i: by words if all is aligned, and else by bytes.
constexpr const char* kernel_source = R"(
.version 7.8
.target sm_50
.address_size 64
.visible .entry weir_stress_move(.param .align 8 .b8 moves[3072]) {
  .reg .pred %copies, %words, %bytes, %done, %load_word, %load_byte;
  .reg .u32 %word, %size, %index, %width, %offset, %step, %low;
  .reg .u64 %move, %to, %from, %at;
  mov.u64 %move, moves;
  mov.u32 %index, %ctaid.x;
  mad.wide.u32 %move, %index, 24, %move;
  ld.param.u64 %to, [%move];
  ld.param.u64 %from, [%move+8];
  ld.param.u32 %size, [%move+16];
  ld.param.u32 %word, [%move+20];
  or.b64 %at, %to, %from;
  cvt.u32.u64 %low, %at;
  or.b32 %low, %low, %size;
  and.b32 %low, %low, 3;
  setp.eq.u32 %words|%bytes, %low, 0;
  setp.ne.u64 %copies, %from, 0;
  and.pred %load_word, %copies, %words;
  and.pred %load_byte, %copies, %bytes;
  selp.u32 %width, 4, 1, %words;
  mov.u32 %offset, %tid.x;
  mul.lo.u32 %offset, %offset, %width;
  mov.u32 %step, %ntid.x;
  mul.lo.u32 %step, %step, %width;
next:
  setp.ge.u32 %done, %offset, %size;
  @%done ret;
  mad.wide.u32 %at, %offset, 1, %from;
  @%load_word ld.global.u32 %word, [%at];
  @%load_byte ld.global.u8 %word, [%at];
  mad.wide.u32 %at, %offset, 1, %to;
  @%words st.global.u32 [%at], %word;
  @%bytes st.global.u8 [%at], %word;
  add.u32 %offset, %offset, %step;
  bra next;
}
)";

void queue_one(const Move& move, StreamRef stream) {
  if (move.from) return copy(move.to, *move.from, stream);
  const auto address = reinterpret_cast<std::uintptr_t>(move.to.data());
  if ((address | move.to.size()) % 4 == 0) return fill(move.to, move.word, stream);
  fill(move.to, static_cast<std::uint8_t>(move.word), stream);
}

}  // namespace

Mover::Mover(const MemoryAttributes& memory) {
  if (!memory.device_accessible) return;
  launch_ = WEIR_OPTIONAL_CALL(cuLaunchKernel, 4000);
  if (launch_.function == nullptr) return;
  const auto load = WEIR_OPTIONAL_CALL(cuModuleLoadData, 2000);
  CUmodule module = nullptr;
  const CUresult result = load.unchecked(&module, kernel_source);
  if (result == CUDA_ERROR_JIT_COMPILER_NOT_FOUND || result == CUDA_ERROR_JIT_COMPILATION_DISABLED)
    return;
  load.check(result);
  module_ = {module, [unload = WEIR_OPTIONAL_CALL(cuModuleUnload, 2000)](CUmodule dying) {
               unload.unchecked(dying);
             }};
  WEIR_OPTIONAL_CALL(cuModuleGetFunction, 2000)(&kernel_, module, "weir_stress_move");
}

void Mover::queue(std::span<const Move> moves, StreamRef stream) const {
  // A single move is a call either way, and so the copy engines get their share.
  if (has_kernel() && stream && moves.size() > 1) return launch(moves, stream);
  for (const Move& move : moves) queue_one(move, stream);
}

void Mover::launch(std::span<const Move> moves, StreamRef stream) const {
  KernelMoves table{};
  void* argument = table.data();
  unsigned count = 0;
  const auto flush = [&] {
    launch_(kernel_, std::exchange(count, 0U), 1U, 1U, threads_per_move, 1U, 1U, 0U,
            stream.handle(), &argument, nullptr);
  };
  for (const Move& move : moves) {
    for (std::size_t offset = 0; offset < move.to.size(); offset += largest_kernel_move) {
      if (count == table.size()) flush();
      const std::size_t size = std::min(move.to.size() - offset, largest_kernel_move);
      table[count++] = {move.to.data<std::byte>() + offset,
                        move.from ? move.from->data<std::byte>() + offset : nullptr,
                        static_cast<std::uint32_t>(size), move.word};
    }
  }
  if (count != 0) flush();
}

}  // namespace weir::tools

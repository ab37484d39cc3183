#include "ipc.hpp"

#include <c10/cuda/CUDAFunctions.h>

#include <weir/runtime/error.hpp>

namespace weir::pytorch {
namespace {

// The handles of PyTorch's own allocator begin with a version and a type. weir sends CUDA's handles
// in that form too, so that a process without weir can open them.
constexpr char native_version = 1;
constexpr char from_cuda_malloc = 'c';
constexpr char from_expandable_segment = 'e';
constexpr std::size_t native_header = 2;

}  // namespace

SentStorage send_storage(void* block, std::size_t bytes, bool is_lasting) {
  detail::IpcExport shared;
  try {
    shared = detail::get_ipc_handle(block, bytes, is_lasting);
  } catch (const NotSupported& error) {
    TORCH_CHECK(false, "weir cannot send this tensor: ", error.what(),
                ". Tensors can also be sent under WEIR_CONF=stitch=false");
  }
  if (shared.handle.size() == detail::cuda_ipc_handle_size) {
    shared.handle.insert(0, {native_version, from_cuda_malloc});
  }
  return {{static_cast<std::ptrdiff_t>(shared.offset), std::move(shared.handle)},
          std::move(shared.registration)};
}

std::shared_ptr<void> receive_storage(std::string_view handle, detail::FindsCapture finds_capture) {
  // weir's own begin with WEIRSHAR, and the oldest of PyTorch's have no header.
  if (handle.size() > detail::cuda_ipc_handle_size) {
    TORCH_CHECK(handle[1] != from_expandable_segment,
                "weir cannot receive a tensor from PyTorch's expandable segments. Use weir in the "
                "sending process too, or set expandable_segments:False there");
    if (handle[1] == from_cuda_malloc) handle.remove_prefix(native_header);
  }
  try {
    return detail::open_ipc_handle(handle, Device{c10::cuda::current_device()}, finds_capture);
  } catch (const Error& error) {
    TORCH_CHECK(false, "weir cannot receive this tensor: ", error.what());
  }
}

}  // namespace weir::pytorch

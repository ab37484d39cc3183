// The names and explanations of result codes.
#include <array>

#include "sim/driver/entry.hpp"

namespace weir::sim {
namespace {

struct ErrorText {
  CUresult code;
  const char* name;
  const char* explanation;
};

#define WEIR_ERROR(code, explanation) (ErrorText{code, #code, explanation})
constexpr std::array errors{
    WEIR_ERROR(CUDA_SUCCESS, "no error"),
    WEIR_ERROR(CUDA_ERROR_INVALID_VALUE, "invalid argument"),
    WEIR_ERROR(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
    WEIR_ERROR(CUDA_ERROR_NOT_INITIALIZED, "initialization error"),
    WEIR_ERROR(CUDA_ERROR_DEINITIALIZED, "the driver is shutting down"),
    WEIR_ERROR(CUDA_ERROR_NO_DEVICE, "no CUDA device was found"),
    WEIR_ERROR(CUDA_ERROR_INVALID_DEVICE, "invalid device ordinal"),
    WEIR_ERROR(CUDA_ERROR_INVALID_CONTEXT, "invalid device context"),
    WEIR_ERROR(CUDA_ERROR_MAP_FAILED, "the mapping failed"),
    WEIR_ERROR(CUDA_ERROR_ECC_UNCORRECTABLE, "uncorrectable ECC error"),
    WEIR_ERROR(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, "these devices are not peers"),
    WEIR_ERROR(CUDA_ERROR_OPERATING_SYSTEM, "a system call failed"),
    WEIR_ERROR(CUDA_ERROR_INVALID_HANDLE, "invalid resource handle"),
    WEIR_ERROR(CUDA_ERROR_ILLEGAL_STATE, "not possible in this state"),
    WEIR_ERROR(CUDA_ERROR_NOT_FOUND, "not found"),
    WEIR_ERROR(CUDA_ERROR_NOT_READY, "device not ready"),
    WEIR_ERROR(CUDA_ERROR_ILLEGAL_ADDRESS, "an illegal memory access"),
    WEIR_ERROR(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, "peer access is already on"),
    WEIR_ERROR(CUDA_ERROR_PEER_ACCESS_NOT_ENABLED, "peer access is off"),
    WEIR_ERROR(CUDA_ERROR_CONTEXT_IS_DESTROYED, "the context is destroyed"),
    WEIR_ERROR(CUDA_ERROR_ASSERT, "a kernel's assertion failed"),
    WEIR_ERROR(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, "the memory is already registered"),
    WEIR_ERROR(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED, "the memory is not registered"),
    WEIR_ERROR(CUDA_ERROR_LAUNCH_FAILED, "a kernel failed"),
    WEIR_ERROR(CUDA_ERROR_NOT_PERMITTED, "operation not permitted"),
    WEIR_ERROR(CUDA_ERROR_NOT_SUPPORTED, "operation not supported"),
    WEIR_ERROR(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "not permitted during a capture"),
    WEIR_ERROR(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "the capture was invalidated"),
    WEIR_ERROR(CUDA_ERROR_STREAM_CAPTURE_MERGE, "two captures would merge"),
    WEIR_ERROR(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "the capture began on another stream"),
    WEIR_ERROR(CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "the capture has an unjoined fork"),
    WEIR_ERROR(CUDA_ERROR_STREAM_CAPTURE_ISOLATION, "a capture would wait for other work"),
    WEIR_ERROR(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "a blocking stream is capturing"),
    WEIR_ERROR(CUDA_ERROR_CAPTURED_EVENT, "the event was recorded in a capture"),
    WEIR_ERROR(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "the capture began on another thread"),
    WEIR_ERROR(CUDA_ERROR_TIMEOUT, "the wait timed out"),
    WEIR_ERROR(CUDA_ERROR_UNKNOWN, "unknown error"),
};
#undef WEIR_ERROR

template <const char* ErrorText::*field>
void get_text(CUresult code, const char** text) {
  put(text, nullptr);
  for (const ErrorText& error : errors) {
    if (error.code == code) *text = error.*field;
  }
  require(*text != nullptr);
}

const Exports errors_exports{
    WEIR_SIM_CALL(cuGetErrorName, 6000, get_text<&ErrorText::name>, before_init | infallible),
    WEIR_SIM_CALL(cuGetErrorString, 6000, get_text<&ErrorText::explanation>,
                  before_init | infallible),
};

}  // namespace
}  // namespace weir::sim

#define CUDA_API_PER_THREAD_DEFAULT_STREAM

#include "plugins/null_stream.hpp"

namespace weir::test {

void use_null_stream_per_thread(const Resource& memory) { use_null_stream(memory); }

}  // namespace weir::test

#include <weir/pools/linux_memory.hpp>

#include <absl/strings/str_cat.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include <weir/runtime/error.hpp>

namespace weir::detail {

void throw_system_error(const char* call) {
  const int code = errno;
  const std::string message =
      absl::StrCat(call, " failed: ", std::generic_category().message(code));
  if (code == ENOMEM || code == ENOSPC) throw OutOfMemory{message};
  throw Error{message};
}

Address map_anonymous(std::size_t bytes, std::size_t alignment, int protection) {
  void* memory = mmap(nullptr, bytes + alignment, protection,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) throw_system_error("mmap");
  const auto first = reinterpret_cast<Address>(memory);
  const Address start = round_up(first, alignment);
  if (start != first) munmap(memory, start - first);
  munmap(reinterpret_cast<void*>(start + bytes), first + alignment - start);
  madvise(reinterpret_cast<void*>(start), bytes, MADV_DONTFORK);
  return start;
}

std::size_t physical_memory() {
  return static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES)) *
         static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
}

}  // namespace weir::detail

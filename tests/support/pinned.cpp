#include "support/pinned.hpp"

#include <sys/mman.h>

#include <bit>
#include <map>
#include <mutex>
#include <new>
#include <vector>

#include "support/cuda.hpp"

namespace weir::test {
namespace {

// Large, so that a test seldom has to pin more while a stream is stalled.
constexpr std::size_t slab_size = std::size_t{32} << 20;

struct Slabs {
  std::mutex mutex;
  std::vector<std::byte*> all;
  std::size_t taken = slab_size;  // From the last.
  std::map<std::size_t, std::vector<std::byte*>> spare;
};

Slabs& slabs() {
  static auto* const instance = new Slabs;
  return *instance;
}

// The memory is the process's own, so a device reset takes away only its registration.
void keep_pinned(std::byte* slab) {
  CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
  unsigned type = 0;
  void* answer = &type;
  check(cuda().pointer_get_attributes(1, &attribute, &answer, address_of(slab)));
  if (type != 0) return;
  check(cuda().mem_host_register(slab, slab_size,
                                 CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP));
}

std::byte* carve(Slabs& self, std::size_t size) {
  if (self.taken + size > slab_size) {
    void* slab =
        mmap(nullptr, slab_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (slab == MAP_FAILED) throw std::bad_alloc{};
    self.all.push_back(static_cast<std::byte*>(slab));
    self.taken = 0;
  }
  self.taken += size;
  return self.all.back() + self.taken - size;
}

std::size_t size_class(std::size_t bytes) { return std::bit_ceil(bytes < 4 ? 4 : bytes); }

}  // namespace

std::byte* take_pinned(std::size_t bytes) {
  Slabs& self = slabs();
  const std::lock_guard lock{self.mutex};
  auto& spare = self.spare[size_class(bytes)];
  if (spare.empty()) spare.push_back(carve(self, size_class(bytes)));
  std::byte* memory = spare.back();
  spare.pop_back();
  for (std::byte* slab : self.all) keep_pinned(slab);
  return memory;
}

void recycle_pinned(std::byte* memory, std::size_t bytes) {
  const std::lock_guard lock{slabs().mutex};
  slabs().spare[size_class(bytes)].push_back(memory);
}

}  // namespace weir::test

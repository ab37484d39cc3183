#include <c10/core/impl/GPUTrace.h>
#include <c10/cuda/CUDAAllocatorConfig.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/env.h>
#include <pthread.h>

#include <algorithm>
#include <utility>

#include <weir/runtime/error.hpp>

#include "allocator.hpp"
#include "host_allocator.hpp"
#include "workspaces.hpp"

namespace weir::pytorch {
namespace {

/// In a process forked after a GPU was used, such as a DataLoader worker. Its tensors are the
/// parent's, and a lock may have been copied while it was held.
bool is_forked = false;
thread_local bool is_parsing = false;
/// A free has only the pointer to go by, and is most likely for the GPU of the thread's last call.
thread_local Gpu* last_gpu = nullptr;

void delete_storage(void* pointer) {
  if (const auto* tracer = c10::impl::GPUTrace::get_trace()) {
    (*tracer)->trace_gpu_memory_deallocation(c10::kCUDA, reinterpret_cast<std::uintptr_t>(pointer));
  }
  Allocator::instance().raw_delete(pointer);
}

}  // namespace

Allocator& Allocator::instance() {
  static auto* const allocator = new Allocator;
  return *allocator;
}

bool Allocator::install() {
  if (caching::get() == this) return true;
  if (caching::get()->initialized()) return false;
  replaced_ = caching::get()->name();
  caching::allocator = this;
  // A lower priority than that of PyTorch's own is ignored, and newer releases have raised theirs.
  c10::SetAllocator(c10::kCUDA, this, UINT8_MAX);
  HostAllocator::install();
  return true;
}

void Allocator::set_parsing(bool value) { is_parsing = value; }

void Allocator::apply_fraction_setting() {
  for (Gpu* used : gpus_) {
    if (used != nullptr) used->forget_fraction_setting();
  }
}

bool Allocator::finds_any_capture() {
  return std::ranges::any_of(gpus_,
                             [](Gpu* used) { return used != nullptr && used->finds_capture(); });
}

std::string Allocator::name() { return is_parsing ? replaced_ : "weir"; }

void Allocator::init(int /*device_count*/) {
  // PyTorch reads the environment when it first needs it, and programs set it until then.
  const auto restore =
      c10::make_scope_exit([was = std::exchange(is_parsing, true)] { is_parsing = was; });
  caching::CUDAAllocatorConfig::instance();
  never_caches_ = c10::utils::check_env("PYTORCH_NO_CUDA_MEMORY_CACHING") == true;
  initialized_ = true;
}

Gpu* Allocator::used_gpu(DeviceIndex device) const {
  TORCH_CHECK(device >= 0 && device < c10::cuda::device_count(), "Invalid device argument ",
              int{device});
  return gpus_.at(static_cast<std::size_t>(device));
}

Gpu& Allocator::add_gpu(DeviceIndex device) {
  if (Gpu* known = used_gpu(device)) return *known;
  auto made = std::make_unique<Gpu>(device);
  const Lock lock{lock_};
  std::atomic<Gpu*>& slot = gpus_.at(static_cast<std::size_t>(device));
  if (slot == nullptr) {
    made->configure_history(history_, true);
    slot = made.release();
    pthread_atfork(nullptr, nullptr, [] { is_forked = true; });
  }
  return *slot;
}

template <class HasIt>
Gpu* Allocator::find_gpu(const HasIt& has_it) {
  Gpu* likely = last_gpu;
  if (likely != nullptr && has_it(*likely)) return likely;
  for (Gpu* used : gpus_) {
    if (used != nullptr && used != likely && has_it(*used)) return last_gpu = used;
  }
  return nullptr;
}

Gpu& Allocator::with_block(const void* pointer, const std::function<void(Block&)>& action) {
  Gpu* home = find_gpu([&](Gpu& each) { return each.with_block(pointer, action); });
  TORCH_CHECK(home != nullptr, "invalid device pointer: ", pointer);
  return *home;
}

void* Allocator::allocate_on(std::size_t bytes, const c10::cuda::CUDAStream& stream) {
  Gpu& home = gpu(stream.device_index());
  last_gpu = &home;
  const Context context = gather(caching::RecordContext::STATE);
  const bool is_enabled = is_enabled_ && !never_caches_;
  bool caches = is_enabled;
  const auto attempt = [&] {
    try {
      if (caches) return home.allocate(bytes, stream, context);
    } catch (const NotSupported& error) {  // As in a context that PyCUDA has made.
      TORCH_WARN_ONCE(
          "weir leaves some tensors to cudaMalloc, which is slow and knows no MemPool: ",
          error.what());
      caches = false;
    }
    return home.allocate_uncached(bytes, is_enabled);
  };
  try {
    return attempt();
  } catch (const std::bad_alloc&) {  // PyTorch has more to give than the heap knows of.
  }
  run_free_callbacks();
  home.count_retry();
  if (!caches) {
    home.empty_cache();
  } else if (void* pointer = home.allocate_when_full(bytes, stream, context)) {
    return pointer;
  } else {
    home.reclaim();
  }
  try {
    const detail::SpillScope last_resort{true};
    return attempt();
  } catch (const std::bad_alloc& error) {
    fail(home, bytes, stream, context, error.what());
  }
}

c10::DataPtr Allocator::own(void* pointer, DeviceIndex device) const {
  return {pointer, pointer, raw_deleter(), {c10::kCUDA, device}};
}

c10::DataPtr Allocator::allocate(std::size_t bytes) {
  const DeviceIndex device = c10::cuda::current_device();
  if (bytes == 0) return own(nullptr, device);
  std::optional<detail::OutsideRegions> outside;
  if (detail::regions_are_used.load(std::memory_order_relaxed) && detail::is_in_region() &&
      is_lasting_workspace(__builtin_return_address(0), bytes))
    outside.emplace();
  c10::DataPtr data = own(allocate_on(bytes, c10::cuda::getCurrentCUDAStream(device)), device);
  if (const auto* tracer = c10::impl::GPUTrace::get_trace()) {
    (*tracer)->trace_gpu_memory_allocation(c10::kCUDA,
                                           reinterpret_cast<std::uintptr_t>(data.get()));
  }
  return data;
}

c10::DeleterFnPtr Allocator::raw_deleter() const { return &delete_storage; }

void* Allocator::raw_alloc(std::size_t bytes) {
  return bytes != 0 ? allocate_on(bytes, c10::cuda::getCurrentCUDAStream()) : nullptr;
}

void* Allocator::raw_alloc_with_stream(std::size_t bytes, cudaStream_t stream) {
  if (bytes == 0) return nullptr;
  const c10::cuda::CUDAStream current = c10::cuda::getCurrentCUDAStream();
  if (stream == current.stream()) return allocate_on(bytes, current);
  // The other name of the legacy stream would pass for the id of one of PyTorch's.
  if (stream == cudaStreamLegacy) stream = nullptr;
  return allocate_on(bytes, c10::cuda::getStreamFromExternal(stream, current.device_index()));
}

void Allocator::raw_delete(void* pointer) {
  if (pointer == nullptr || is_forked) return;
  const Context context = gather(caching::RecordContext::ALL);
  const Gpu* home = find_gpu([&](Gpu& each) { return each.deallocate(pointer, context); });
  TORCH_CHECK(home != nullptr, "invalid device pointer: ", pointer);
}

void Allocator::recordStream(const c10::DataPtr& data, c10::cuda::CUDAStream stream) {
  // Memory from elsewhere, such as another process, is its owner's to order.
  if (data.get() == nullptr || data.get_deleter() != raw_deleter()) return;
  Gpu& gpu_of_user = gpu(stream.device_index());
  if (gpu_of_user.streams.is_in_foreign_context()) {
    // weir cannot fence such a stream. cudaFree needs no fence, and nor does a block's own stream.
    bool needs_fence = false;
    with_block(data.get(), [&](const Block& block) {
      needs_fence = !block.is_uncached() && block.stream.handle != stream.stream();
    });
    if (!needs_fence) return;
  }
  const TorchStream user = gpu_of_user.streams.name(stream);
  // An ExternalStream with the block's own handle may be a later stream.
  const std::uint64_t key = gpu_of_user.visit(user);
  with_block(data.get(), [&](Block& block) {
    if (user == block.stream && key == block.stream_key) return;
    std::vector<TorchStream>& others = block.add_details().others;
    if (std::ranges::count(others, user) == 0) others.push_back(user);
  });
}

void* Allocator::getBaseAllocation(void* pointer, std::size_t* size) {
  with_block(pointer, [&](const Block& block) {
    if (size != nullptr) *size = block.size;
  });
  return pointer;
}

void Allocator::emptyCache(MempoolId_t pool) {
  if (is_forked) return;
  for (Gpu* used : gpus_) {
    if (used != nullptr) pool == no_pool ? used->empty_cache() : used->release_pool(pool);
  }
  if (pool == no_pool) detail::close_idle_ipc_handles(finds_capture);
}

void Allocator::cacheInfo(DeviceIndex device, std::size_t* largest) {
  *largest = std::min(gpu(device).memory.largest_request(), Device{device}.total_memory());
}

double Allocator::getMemoryFraction(DeviceIndex device) { return gpu(device).fraction(); }

void Allocator::setMemoryFraction(double fraction, DeviceIndex device) {
  TORCH_CHECK(fraction >= 0 && fraction <= 1, "invalid fraction: ", fraction,
              ". Please set within [0, 1].");
  gpu(device).set_fraction(fraction);
}

}  // namespace weir::pytorch

extern "C" [[gnu::visibility("default")]] bool weir_torch_install() {
  return weir::pytorch::Allocator::instance().install();
}

extern "C" [[gnu::visibility("default")]] void weir_torch_set_parsing(bool value) {
  weir::pytorch::Allocator::set_parsing(value);
}

extern "C" [[gnu::visibility("default")]] void weir_torch_apply_fraction_setting() {
  weir::pytorch::Allocator::instance().apply_fraction_setting();
}

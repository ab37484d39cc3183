// DLPack and the buffer protocol. nanobind reads and writes both, and this adds the lifetimes.

#include <nanobind/ndarray.h>

#include <array>
#include <atomic>
#include <memory>
#include <mutex>

#include <weir/plugins/interop.hpp>
#include <weir/runtime/error.hpp>

#include "bindings.hpp"

namespace weir::python {
namespace {

struct Imported {
  nb::ndarray<nb::c_contig> tensor;
  Imported* next = nullptr;
};

std::atomic<Imported*> finished{nullptr};
std::mutex exit_lock;
bool is_exiting = false;

/// It may run on weir's thread, or inside an allocation by someone whose lock a Python thread is
/// waiting for. So it never takes the GIL, and leaves the deleter to the main thread.
void finish(Imported* imported) {
  imported->next = finished.load();
  while (!finished.compare_exchange_weak(imported->next, imported)) {
  }
  const std::lock_guard guard{exit_lock};
  // If Python's queue is full, the next free releases it.
  if (!is_exiting) Py_AddPendingCall([](void*) { return release_tensors(), 0; }, nullptr);
}

/// Python's queue of calls is about to go.
void stop_scheduling() {
  const std::lock_guard guard{exit_lock};
  is_exiting = true;
}

Block* import_tensor(nb::handle capsule, nb::handle stream, nb::object owner) {
  auto imported = std::make_unique<Imported>();
  auto& tensor = imported->tensor;
  if (!nb::try_cast(capsule, tensor, false)) {
    throw InvalidArgument{
        "a Buffer needs a tensor that is writable and contiguous, in row-major order. Copy it "
        "first"};
  }
  const nb::dlpack::dtype type = tensor.dtype();
  const std::size_t bytes = (tensor.size() * type.bits * type.lanes + 7) / 8;
  const int device =
      tensor.device_type() == nb::device::cuda::value ? Device{tensor.device_id()}.ordinal() : -1;
  const StreamRef consumer = stream_ref(stream);
  Buffer buffer;
  {
    const WithoutGil unlocked;
    // Python's protocol does not name the producer's stream, so the host waits in its place.
    buffer = detail::borrow_foreign(tensor.data(), bytes, device, no_stream, consumer,
                                    [raw = imported.get()] { finish(raw); });
  }
  static_cast<void>(imported.release());
  return new Block{std::move(buffer), std::move(owner)};
}

nb::ndarray<nb::array_api, std::uint8_t> as_array(const Block& self, int device_type, int device) {
  const std::size_t size = self.buffer.size();
  return {self.buffer.data(),        1,           &size, nb::find(self), nullptr,
          nb::dtype<std::uint8_t>(), device_type, device};
}

int get_buffer(PyObject* self, Py_buffer* view, int flags) {
  view->obj = nullptr;
  const nb::object array = nb::steal(PyObject_CallMethod(self, "_host_array", nullptr));
  return array.is_valid() ? PyObject_GetBuffer(array.ptr(), view, flags) : -1;
}

/// Before 3.12 a Python class can get the buffer protocol only from a base class.
nb::object make_buffer_base() {
  std::array<PyType_Slot, 2> slots{{{Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)}, {}}};
  PyType_Spec spec{"weir._core.BufferProtocol", sizeof(PyObject), 0,
                   Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots.data()};
  PyObject* type = PyType_FromSpec(&spec);
  if (type == nullptr) throw nb::python_error{};
  return nb::steal(type);
}

}  // namespace

void release_tensors() noexcept {
  if (finished.load(std::memory_order_relaxed) == nullptr) return;
  const nb::error_scope keep_exception;
  for (Imported* imported = finished.exchange(nullptr); imported != nullptr;) {
    delete std::exchange(imported, imported->next);
  }
}

void bind_exchange(nb::module_& module, nb::class_<Block> block) {
  using namespace nb::literals;
  block.def("as_array", as_array);
  block.def_static("from_capsule", import_tensor, "capsule"_a, "stream"_a.none(), "owner"_a.none());
  module.attr("BufferProtocol") = make_buffer_base();
  nb::module_::import_("atexit").attr("register")(nb::cpp_function(stop_scheduling));
}

}  // namespace weir::python

// CuPy's allocator functions, which run no Python code. They use CuPy only through its Python
// interface, so one build serves every version.

#include <array>
#include <cstddef>
#include <exception>
#include <new>
#include <string>
#include <utility>
#include <vector>

#include <weir/runtime/error.hpp>

#include "array_pool.hpp"

namespace weir::python {
namespace {

nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error{};
  return nb::steal(result);
}

/// Python's stable ABI hides the fields of a type.
template <class Function>
Function slot_of(nb::handle type, int slot) {
  return reinterpret_cast<Function>(
      PyType_GetSlot(reinterpret_cast<PyTypeObject*>(type.ptr()), slot));
}

/// What weir's subclass adds to cupy.cuda.BaseMemory, whose size is known only at run time.
struct MemoryFields {
  ArrayBlock block;
  /// It is kept alive until the free, if the pool needs that.
  PyObject* stream = nullptr;
};

/// An attribute of a class, looked up once.
class Attribute {
 public:
  Attribute(nb::handle type, const char* name) : descriptor_{type.attr(name)} {
    if (set_ == nullptr)
      throw NotSupported{std::string{"this CuPy's BaseMemory cannot set "} + name};
  }
  void set(nb::handle object, nb::handle value) const {
    if (set_(descriptor_.ptr(), object.ptr(), value.ptr()) != 0) throw nb::python_error{};
  }

 private:
  nb::object descriptor_;
  descrsetfunc set_ = slot_of<descrsetfunc>(descriptor_.type(), Py_tp_descr_set);
};

/// What is needed of CuPy. It is never destroyed, since arrays can outlive the interpreter.
struct Cupy {
  nb::object get_device;
  nb::object get_current_stream;
  nb::object stream_class;
  nb::object null_stream;
  /// What CuPy launches on when its current stream is 0.
  CUstream default_stream = nullptr;
  Attribute memory_ptr;
  Attribute memory_size;
  Attribute memory_device_id;
  nb::object memory_class;
  newfunc new_memory = nullptr;
  std::size_t fields_offset = 0;
  /// Set while any thread has a memory hook, which Python code then calls.
  nb::object free_with_hooks = nb::none();
  nb::object ptr = checked(PyUnicode_InternFromString("ptr"));
  nb::object no_arguments = nb::tuple();
  nb::object device_id = checked(PyUnicode_InternFromString("device_id"));
  nb::object zero = nb::int_(0);
  /// What host functions have let go of. They may not call CUDA, so another thread frees it.
  std::vector<MemoryFields> dropped;
};
Cupy* cupy = nullptr;
thread_local bool runs_host_functions = false;

MemoryFields& fields_of(nb::handle memory) {
  return *reinterpret_cast<MemoryFields*>(reinterpret_cast<std::byte*>(memory.ptr()) +
                                          cupy->fields_offset);
}

void free_now(const MemoryFields& fields) noexcept {
  const nb::object stream = nb::steal(fields.stream);
  try {
    fields.block.pool->free(fields.block);
  } catch (const std::bad_alloc&) {  // Only leaking the block is safe.
  }
}

void free_dropped() noexcept {
  for (const MemoryFields& fields : std::exchange(cupy->dropped, {})) free_now(fields);
}

void free_memory(nb::handle memory) {
  MemoryFields fields = std::exchange(fields_of(memory), {});
  if (fields.block.pointer == nullptr) return;
  if (!runs_host_functions) return free_now(fields);
  cupy->dropped.push_back(std::move(fields));
  // If the main thread is busy, or Python's queue is full, the next allocation does it.
  if (cupy->dropped.size() == 1) {
    Py_AddPendingCall([](void*) { return free_dropped(), 0; }, nullptr);
  }
}

void finalize_memory(PyObject* memory) noexcept {
  const nb::error_scope keep_exception;
  const ArrayPool* pool = fields_of(memory).block.pool;
  if (pool == nullptr) return;
  if (!cupy->free_with_hooks.is_none() && !pool->is_pinned() && Py_IsInitialized() != 0) {
    const nb::object done =
        nb::steal(PyObject_CallFunctionObjArgs(cupy->free_with_hooks.ptr(), memory, nullptr));
    if (!done.is_valid()) PyErr_WriteUnraisable(memory);
  }
  try {
    free_memory(memory);
  } catch (const std::bad_alloc&) {  // Only leaking the block is safe.
  }
}

void connect_cupy(nb::handle cuda, std::uintptr_t default_stream) {
  const nb::object base = cuda.attr("BaseMemory");
  auto* found = new Cupy{.get_device = cuda.attr("runtime").attr("getDevice"),
                         .get_current_stream = cuda.attr("get_current_stream"),
                         .stream_class = cuda.attr("Stream"),
                         .null_stream = cuda.attr("Stream").attr("null"),
                         .default_stream = reinterpret_cast<CUstream>(default_stream),
                         .memory_ptr{base, "ptr"},
                         .memory_size{base, "size"},
                         .memory_device_id{base, "device_id"}};
  constexpr std::size_t alignment = alignof(MemoryFields);
  found->fields_offset =
      (nb::cast<std::size_t>(base.attr("__basicsize__")) + alignment - 1) / alignment * alignment;
  std::array<PyType_Slot, 2> slots{
      {{Py_tp_finalize, reinterpret_cast<void*>(finalize_memory)}, {}}};
  PyType_Spec spec{"weir.cupy._Memory",
                   static_cast<int>(found->fields_offset + sizeof(MemoryFields)), 0,
                   Py_TPFLAGS_DEFAULT, slots.data()};
  found->memory_class = checked(PyType_FromSpecWithBases(&spec, base.ptr()));
  found->new_memory = slot_of<newfunc>(found->memory_class, Py_tp_new);
  cupy = found;
}

/// A stream's handle, and whether somebody other than the object can destroy it.
std::pair<CUstream, bool> describe(nb::handle stream) {
  if (stream.is(cupy->null_stream)) return {cupy->default_stream, false};
  const auto number = [&](nb::handle name) {
    return nb::cast<std::intptr_t>(checked(PyObject_GetAttr(stream.ptr(), name.ptr())));
  };
  constexpr std::intptr_t last_default_stream = 2;
  const std::intptr_t handle = number(cupy->ptr);
  if (handle == 0) return {cupy->default_stream, false};
  auto* own_class = reinterpret_cast<PyTypeObject*>(cupy->stream_class.ptr());
  // Stream.from_external() gives a Stream too, but one that names no device.
  const bool lasts = handle <= last_default_stream ||
                     (PyObject_TypeCheck(stream.ptr(), own_class) && number(cupy->device_id) >= 0);
  return {reinterpret_cast<CUstream>(handle), !lasts};
}

/// The allocator of device memory, or that of pinned memory.
struct Allocator {
  /// A MemoryPointer or a PinnedMemoryPointer, on CuPy's current stream.
  nb::object allocate(nb::handle size, std::size_t bytes, ArrayPool& pool,
                      nb::handle device) const {
    if (!cupy->dropped.empty()) free_dropped();
    auto* type = reinterpret_cast<PyTypeObject*>(cupy->memory_class.ptr());
    const nb::object memory = checked(cupy->new_memory(type, cupy->no_arguments.ptr(), nullptr));
    cupy->memory_device_id.set(memory, device);
    cupy->memory_size.set(memory, size);
    MemoryFields& fields = *new (&fields_of(memory)) MemoryFields;
    if (bytes != 0) {
      nb::object stream = checked(
          PyObject_CallFunctionObjArgs(cupy->get_current_stream.ptr(), device.ptr(), nullptr));
      const auto [handle, is_foreign] = describe(stream);
      fields.block = pool.allocate(bytes, handle, is_foreign);
      if (pool.needs_stream(fields.block)) fields.stream = stream.release().ptr();
    }
    cupy->memory_ptr.set(memory, checked(PyLong_FromVoidPtr(fields.block.pointer)));
    const nb::object arguments = checked(PyTuple_Pack(2, memory.ptr(), cupy->zero.ptr()));
    return checked(PyObject_Call(pointer_class.ptr(), arguments.ptr(), nullptr));
  }

  nb::object malloc(nb::handle size) const {
    const nb::object device = checked(PyObject_CallNoArgs(cupy->get_device.ptr()));
    const auto ordinal = nb::cast<std::size_t>(device);
    std::size_t bytes = 0;
    if (ordinal >= pools.size() || pools[ordinal] == nullptr || !cupy->free_with_hooks.is_none() ||
        !nb::try_cast(size, bytes, false)) {
      return in_python(size);
    }
    try {
      return allocate(size, bytes, *pools[ordinal], device);
    } catch (const OutOfMemory&) {
      return when_full(size);
    } catch (const NotSupported&) {
      return in_python(size);
    }
  }

  nb::object pointer_class;
  /// For a GPU's first allocation, for memory hooks, for a size that is not a plain integer, and
  /// for a context that is left to CuPy.
  nb::object in_python;
  nb::object when_full;
  std::vector<ArrayPool*> pools;
};

/// Allocators and their pools are never destroyed either.
std::array<Allocator*, 2> allocators{};

/// nanobind's own functions cannot have the pool as their `__self__`, where programs look for it.
template <bool IsPinned>
PyObject* call_malloc(PyObject* /*pool*/, PyObject* const* arguments, Py_ssize_t count,
                      PyObject* names) {
  if (count + (names != nullptr ? PyTuple_Size(names) : 0) != 1) {
    return PyErr_Format(PyExc_TypeError, "malloc() takes one argument, the size");
  }
  try {
    return allocators[IsPinned]->malloc(arguments[0]).release().ptr();
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::exception&) {
    raise_in_python(std::current_exception());
  }
  return nullptr;
}

template <bool IsPinned>
PyMethodDef malloc_definition{
    "malloc", reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(call_malloc<IsPinned>)),
    METH_FASTCALL | METH_KEYWORDS, "Allocates from weir, for CuPy's current stream."};

nb::object make_malloc(nb::handle pool, bool is_pinned, nb::object pointer_class,
                       nb::object in_python, nb::object when_full) {
  allocators[is_pinned] =
      new Allocator{std::move(pointer_class), std::move(in_python), std::move(when_full)};
  return checked(PyCFunction_New(is_pinned ? &malloc_definition<true> : &malloc_definition<false>,
                                 pool.ptr()));
}

ArrayPool* add_pool(bool is_pinned, const Resource& resource, int device, PoolUsage& usage) {
  std::vector<ArrayPool*>& pools = allocators[is_pinned]->pools;
  const auto ordinal = static_cast<std::size_t>(device);
  if (ordinal >= pools.size()) pools.resize(ordinal + 1);
  if (pools[ordinal] == nullptr) pools[ordinal] = new ArrayPool{resource, device, usage, is_pinned};
  return pools[ordinal];
}

void note_destruction(std::uintptr_t stream) {
  DestroyedStreams::forget_creation(reinterpret_cast<CUstream>(stream));
  for (ArrayPool* pool : allocators[false]->pools) {
    if (pool != nullptr) pool->note_destruction(reinterpret_cast<CUstream>(stream));
  }
}

/// Assigns `__class__`, which Python refuses for an instance of an extension's class.
void set_class(nb::handle object, nb::type_object subclass) {
  PyTypeObject* before = Py_TYPE(object.ptr());
  auto* after = reinterpret_cast<PyTypeObject*>(subclass.ptr());
  constexpr unsigned long collected = Py_TPFLAGS_HAVE_GC;
  const auto differs = [&](const char* name) {
    return subclass.attr(name).not_equal(object.type().attr(name));
  };
  if (PyType_IsSubtype(after, before) == 0 || differs("__basicsize__") ||
      differs("__dictoffset__") || differs("__weakrefoffset__") ||
      (PyType_GetFlags(after) & collected) != (PyType_GetFlags(before) & collected)) {
    throw NotSupported{"weir cannot take over this CuPy's memory pools. Use CuPy 13 or 14"};
  }
  Py_SET_TYPE(object.ptr(), reinterpret_cast<PyTypeObject*>(subclass.release().ptr()));
}

}  // namespace

void bind_cupy(nb::module_& module) {
  nb::class_<PoolUsage>(module, "PoolUsage")
      .def_static(
          "make", [] { return new PoolUsage; }, nb::rv_policy::reference)
      .def_ro("requested_bytes", &PoolUsage::requested_bytes)
      .def_ro("used_bytes", &PoolUsage::used_bytes)
      .def_rw("limit", &PoolUsage::limit);
  nb::class_<ArrayPool>(module, "ArrayPool")
      .def_static("of", add_pool, nb::rv_policy::reference)
      .def("allocate",
           [](ArrayPool& self, std::size_t size) {
             return allocators[self.is_pinned()]->allocate(nb::int_(size), size, self,
                                                           nb::int_(self.device()));
           })
      .def("reclaim", &ArrayPool::reclaim)
      .def_prop_ro("resource", &ArrayPool::resource, nb::rv_policy::copy)
      .def_prop_ro("late_bytes", &ArrayPool::late_bytes);
  module.def("connect_cupy", connect_cupy);
  module.def("make_cupy_malloc", make_malloc);
  module.def("free_cupy_memory", free_memory);
  module.def(
      "use_cupy_hooks", [](nb::object free) { cupy->free_with_hooks = std::move(free); },
      nb::arg().none());
  module.def("note_cupy_stream_creation", [](std::uintptr_t stream) {
    DestroyedStreams::note_creation(reinterpret_cast<CUstream>(stream));
  });
  module.def("note_cupy_stream_destruction", note_destruction);
  module.def("note_host_function", [] { runs_host_functions = true; });
  module.def("set_class", set_class);
}

}  // namespace weir::python

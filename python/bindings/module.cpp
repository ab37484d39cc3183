#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <cstring>
#include <exception>
#include <new>
#include <optional>
#include <string>

#include <weir/plugins/interop.hpp>
#include <weir/resources/default_resource.hpp>
#include <weir/resources/spec.hpp>
#include <weir/runtime/error.hpp>

#include "bindings.hpp"
#include "plugins/frameworks/framework.hpp"

namespace weir::python {
namespace {

using namespace nb::literals;

template <class... Details>
void raise_as(const char* name, const std::exception& error, Details... details) {
  // A message may quote a path, or part of a character.
  const auto length = static_cast<Py_ssize_t>(std::strlen(error.what()));
  const nb::object message = nb::steal(PyUnicode_DecodeUTF8(error.what(), length, "replace"));
  const nb::object type = nb::module_::import_("weir._errors").attr(name);
  PyErr_SetObject(type.ptr(), type(message, details...).ptr());
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const OutOfMemory& error) {
    raise_as("OutOfMemory", error);
  } catch (const InvalidArgument& error) {
    raise_as("InvalidArgument", error);
  } catch (const NotSupported& error) {
    raise_as("NotSupported", error);
  } catch (const CaptureError& error) {
    raise_as("CaptureError", error);
  } catch (const DriverError& error) {
    raise_as("DriverError", error, error.call(), error.code());
  } catch (const Error& error) {
    raise_as("Error", error);
  }
}

nb::dict statistics_of(const Resource& resource) {
  const Statistics figures = [&] {
    const WithoutGil unlocked;
    return resource.statistics();
  }();
  nb::dict result;
  result["live_bytes"] = figures.live_bytes;
  result["peak_live_bytes"] = figures.peak_live_bytes;
  result["held_bytes"] = figures.held_bytes;
  result["peak_held_bytes"] = figures.peak_held_bytes;
  result["limit"] = figures.limit == unlimited ? nb::none() : nb::cast(figures.limit);
  result["pending_bytes"] = figures.pending_bytes;
  result["pages_mapped"] = figures.pages_mapped;
  result["views_built"] = figures.views_built;
  result["views_evicted"] = figures.views_evicted;
  result["handovers"] = figures.handovers;
  result["asleep_bytes"] = figures.asleep_bytes;
  result["spilled_bytes"] = figures.spilled_bytes;
  result["peak_spilled_bytes"] = figures.peak_spilled_bytes;
  return result;
}

const char* kind_name(const MemoryAttributes& memory) {
  if (memory.kind == MemoryKind::device) return "device";
  if (memory.kind == MemoryKind::managed) return "managed";
  return memory.kind == MemoryKind::pinned ? "pinned" : "host";
}

void bind_resource(nb::module_& module) {
  nb::class_<MemoryAttributes>(module, "Attributes")
      .def_prop_ro("kind", kind_name)
      .def_ro("device", &MemoryAttributes::device);

  nb::class_<Resource>(module, "Resource")
      .def(
          "__init__",
          [](Resource* self, const std::string& spec) { new (self) Resource{make_resource(spec)}; },
          Unlocked{})
      .def_static(
          "default", [](int device) { return Resource{default_resource(Device{device})}; },
          Unlocked{})
      .def(
          "make_default",
          [](const Resource& self, int device) { set_default_resource(Device{device}, self); },
          Unlocked{})
      .def_prop_ro("name", &Resource::name)
      .def_prop_ro("attributes", &Resource::attributes)
      .def("is_same", [](const Resource& self, const Resource& other) { return self == other; })
      .def("statistics", statistics_of)
      .def("largest_request", &Resource::largest_request, Unlocked{})
      .def("reset_peaks", &Resource::reset_peaks, Unlocked{})
      .def("block_size",
           [](const Resource& self, std::uintptr_t pointer) {
             return self.block_size(reinterpret_cast<const void*>(pointer));
           })
      .def(
          "set_limit",
          [](const Resource& self, std::optional<std::size_t> limit) {
            self.set_limit(limit.value_or(unlimited));
          },
          "limit"_a.none(), Unlocked{})
      .def("trim", &Resource::trim, Unlocked{})
      .def("reclaim", &Resource::reclaim, Unlocked{})
      .def("count_free_ranges", detail::count_free_ranges, Unlocked{})
      .def(
          "synchronize_unless_capturing",
          [](const Resource& self, int device) {
            return detail::synchronize_unless_capturing(self, Device{device});
          },
          Unlocked{});
}

/// While one lives, weir does not wait for the whole GPU.
class AnnouncedCapture {
 public:
  explicit AnnouncedCapture(int device) : device_{device} { detail::announce_capture(device_); }
  AnnouncedCapture(const AnnouncedCapture&) = delete;
  AnnouncedCapture& operator=(const AnnouncedCapture&) = delete;
  ~AnnouncedCapture() {
    try {
      detail::retract_capture(device_);
    } catch (const std::exception&) {  // The driver has gone, and the capture with it.
    }
  }

 private:
  Device device_;
};

void bind_capture(nb::module_& module) {
  nb::class_<AnnouncedCapture>(module, "AnnouncedCapture").def(nb::init<int>(), Unlocked{});
}

void bind_stream(nb::module_& module) {
  nb::class_<Stream>(module, "Stream", nb::is_weak_referenceable())
      .def(
          "__init__",
          [](Stream* self, int device, int priority) {
            new (self) Stream{Device{device}, {.priority = priority}};
          },
          Unlocked{})
      .def_static(
          "legacy",
          // To Python's frameworks, stream 0 is that of a green context while one is current.
          [](int device) {
            return Stream::borrow(detail::HeldStream{nullptr, Device{device}.ordinal()}.get());
          },
          Unlocked{})
      .def_prop_ro(
          "handle",
          [](const Stream& self) { return reinterpret_cast<std::uintptr_t>(self.handle()); })
      .def_prop_ro("device", [](const Stream& self) { return self.device().ordinal(); })
      .def_prop_ro("is_gone", [](const Stream& self) { return !detail::unless_reset(self); })
      .def("require_alive", [](const Stream& self) { detail::require_alive(self); })
      .def("is_capturing", &Stream::is_capturing, Unlocked{})
      .def("is_done", &Stream::is_done, Unlocked{})
      .def("synchronize", &Stream::synchronize, Unlocked{})
      .def("wait", [](const Stream& self, nb::handle other) {
        const detail::HeldStream earlier{stream_ref(other), self.device().ordinal()};
        const WithoutGil unlocked;
        detail::order_after(self, earlier.get());
      });
}

}  // namespace

void raise_in_python(const std::exception_ptr& thrown) {
  try {
    translate(thrown, nullptr);
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
}

}  // namespace weir::python

NB_MODULE(_core, module) {
  using namespace weir::python;
  // Frameworks keep blocks past the end of the interpreter, and that is no mistake.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  module.attr("version") = WEIR_VERSION_TEXT;
  module.def("device_count", &weir::Device::count, Unlocked{});
  module.def(
      "current_device", [] { return weir::Device::current().ordinal(); }, Unlocked{});
  bind_resource(module);
  bind_stream(module);
  bind_capture(module);
  bind_cupy(module);
  bind_debugging(module);
  bind_regions(module);
  bind_libraries(module);
  bind_exchange(module, bind_block(module));
}

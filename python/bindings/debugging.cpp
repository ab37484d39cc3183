#include <nanobind/stl/string.h>

#include <memory>
#include <string>

#include <weir/resources/checking.hpp>
#include <weir/runtime/scope.hpp>

#include "bindings.hpp"

namespace weir::python {

void bind_debugging(nb::module_& module) {
  // It ends at a call, since a traceback can keep the object alive.
  struct OpenScope {
    std::unique_ptr<Scope> scope;
  };
  nb::class_<OpenScope>(module, "Scope")
      .def("__init__",
           [](OpenScope* self, const std::string& name) {
             new (self) OpenScope{std::make_unique<Scope>(name)};
           })
      .def("close", [](OpenScope& self) { self.scope.reset(); });
  detail::only_count_leaks_at_exit(
      "Python and its frameworks keep some for good; weir.report_leaks() lists live blocks");
  module.def("check_memory", check_memory, Unlocked{});
  module.def("report_leaks", report_leaks, Unlocked{});
}

}  // namespace weir::python

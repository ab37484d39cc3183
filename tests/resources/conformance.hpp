// The resources that the conformance suite runs on. To add one, add a row: by_spec(spec, traits),
// or {name, [](std::size_t limit) { return ...; }, traits}.
//
// Only conformance_fixture.cpp includes this, so a new row compiles quickly.
#pragma once

#include <weir/weir.hpp>

#include "resources/conformance_subject.hpp"

namespace weir::test {

inline std::vector<Subject> conformance_table() {
  return {
      by_spec("device", heap_traits | stitches | needs_driver),
      by_spec("host", heap_traits | stitches | host_accessible | pageable),
  };
}

}  // namespace weir::test

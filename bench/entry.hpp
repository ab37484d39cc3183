#pragma once

#include <string>
#include <utility>
#include <vector>

#include "measure.hpp"
#include "table.hpp"

namespace weir::bench {

/// An allocator in the comparison.
struct Entry {
  Row row;
  Measurement (*churn)(const Churn&);
  /// Null if it does not replay logs.
  Measurement (*job)(const Job&);
};

inline std::vector<Entry>& entries() {
  static std::vector<Entry> all;
  return all;
}

enum class Logs { no, yes };

/// Call it in the initialiser of a variable at namespace scope.
template <class Allocator>
bool enter(Role role, std::string name, Logs logs = Logs::yes) {
  entries().push_back({{role, std::move(name)},
                       measure_churn<Allocator>,
                       logs == Logs::yes ? measure_job<Allocator> : nullptr});
  return true;
}

}  // namespace weir::bench

#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace weir::test {

/// Runs the command that follows on the simulated driver, whatever this machine has.
inline const std::string simulated = "LD_LIBRARY_PATH=bin/../tests/sim:$LD_LIBRARY_PATH ";

/// The JSON in the element of `page` that has this id.
inline nlohmann::json json_in(const std::string& page, const std::string& id) {
  const std::string opening = "id=\"" + id + "\">";
  const std::size_t start = page.rfind(opening) + opening.size();
  return nlohmann::json::parse(page.substr(start, page.find("</script>", start) - start));
}

}  // namespace weir::test

#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace weir::bench {

/// In the order of a table's rows.
enum class Role { weir, peer, floor };

struct Row {
  Role role;
  std::string name;

  friend bool operator==(const Row&, const Row&) = default;
};

/// Figures where lower is better, printed as Markdown. A cell is the median of its samples.
class Table {
 public:
  /// With `ratios`, weir's cells also say how many times lower they are than the best peer's.
  Table(std::string title, int decimals, bool ratios)
      : title_{std::move(title)}, decimals_{decimals}, ratios_{ratios} {}

  void add(const Row& row, const std::string& column, double value);
  /// For a run that gave no figure. `why` stands in the cell.
  void add_failure(const Row& row, const std::string& column, std::string why);
  /// Empty if nothing was added.
  [[nodiscard]] std::string text() const;

 private:
  struct Cell {
    std::vector<double> sorted;
    std::string failure;
  };

  Cell& place(const Row& row, const std::string& column);
  [[nodiscard]] std::optional<double> median(const Row& row, const std::string& column) const;
  [[nodiscard]] std::string cell(const Row& row, const std::string& column) const;

  std::string title_;
  int decimals_;
  bool ratios_;
  std::vector<Row> rows_;
  std::vector<std::string> columns_;
  std::map<std::pair<std::string, std::string>, Cell> cells_;
};

}  // namespace weir::bench

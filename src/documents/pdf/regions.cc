#include "documents/pdf/regions.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

namespace kvsift {
namespace {

constexpr size_t kMostGutters = 32;

/// A strip that no cell crosses, from one row to before another.
struct Gutter {
  double x;
  size_t begin;
  size_t end;
};

/// Short cells on one baseline, on both sides.
bool Straddles(const CellRow& row, double x) {
  const auto right = std::ranges::find_if(row, [&](const Cell& cell) { return cell.left > x; });
  if (right == row.begin() || right == row.end() || (right->is_long() && right[-1].is_long())) return false;
  return right->lines + right[-1].lines == 2 && std::abs(right->bottom - right[-1].bottom) < right->height() / 20;
}

Gutter GutterAround(const Region& rows, size_t row, double x) {
  // A table as wide as the page may have a gap just there.
  const auto is_open = [&](size_t index, size_t beyond) {
    const auto crosses = [&](const Cell& cell) { return cell.left <= x && x <= cell.right; };
    return std::ranges::none_of(rows[index], crosses) &&
           !(beyond < rows.size() && Straddles(rows[index], x) && Straddles(rows[beyond], x));
  };
  Gutter gutter{x, row, row};
  while (gutter.end < rows.size() && is_open(gutter.end, gutter.end + 1)) ++gutter.end;
  while (gutter.begin > 0 && is_open(gutter.begin - 1, gutter.begin - 2)) --gutter.begin;
  return gutter;
}

/// A paragraph in a table starts level with its row, or is centred on it, and ends before the next. Unset if nothing is
/// beside it.
std::optional<bool> FitsARow(const Cell& paragraph, std::span<const CellRow> rows, double x) {
  std::optional<bool> fits;
  size_t full_rows = 0;
  for (const CellRow& row : rows) {
    if (row[0].middle() > paragraph.foot) break;
    size_t beside = 0;
    for (const Cell& cell : row) {
      if ((cell.left > x) == (paragraph.left > x) || cell.foot < paragraph.middle()) continue;
      if (cell.top < paragraph.top - paragraph.height() && cell.foot < paragraph.foot - paragraph.height())
        return false;
      const double slack = paragraph.height() / 2;
      fits = fits.value_or(false) || std::abs(cell.top - paragraph.top) < slack ||
             std::abs(cell.top + cell.foot - paragraph.top - paragraph.foot) < slack;
      ++beside;
      if (cell.lines > 1 && cell.top > paragraph.bottom && cell.foot > paragraph.foot + slack) return false;
    }
    if (beside > 1 && ++full_rows > 1) return false;
  }
  return fits;
}

bool PartsProse(const Region& region, const Gutter& gutter) {
  const auto rows = std::span(region).subspan(gutter.begin, gutter.end - gutter.begin);
  std::array<size_t, 2> counts{};  // Of paragraphs that do not fit a row, and that do.
  for (const CellRow& row : rows) {
    for (const Cell& cell : row) {
      if (const std::optional<bool> fits = cell.lines > 1 ? FitsARow(cell, rows, gutter.x) : std::nullopt)
        ++counts[*fits ? 1 : 0];
    }
  }
  return 3 * counts[0] > counts[1];
}

std::optional<Gutter> FindGutter(const Region& rows) {
  std::vector<Gutter> tried;
  for (size_t row = 0; row < rows.size(); ++row) {
    for (const Cell& cell : rows[row]) {
      if (cell.lines < 3) continue;
      for (const double x : {cell.left - cell.height() / 3, cell.right + cell.height() / 3}) {
        const auto is_same = [&](const Gutter& other) { return std::abs(other.x - x) < 1 && row < other.end; };
        if (std::ranges::any_of(tried, is_same)) continue;
        if (PartsProse(rows, tried.emplace_back(GutterAround(rows, row, x)))) return tried.back();
      }
    }
  }
  return std::nullopt;
}

/// Into what lies above, left, right and below.
std::array<Region, 4> SplitAt(const Gutter& gutter, const Region& region) {
  std::array<Region, 4> parts;
  parts[0].assign(region.begin(), region.begin() + static_cast<ptrdiff_t>(gutter.begin));
  parts[3].assign(region.begin() + static_cast<ptrdiff_t>(gutter.end), region.end());
  for (const CellRow& row : std::span(region).subspan(gutter.begin, gutter.end - gutter.begin)) {
    const auto right = std::ranges::find_if(row, [&](const Cell& cell) { return cell.left > gutter.x; });
    if (right != row.begin()) parts[1].emplace_back(row.begin(), right);
    if (right != row.end()) parts[2].emplace_back(right, row.end());
  }
  return parts;
}

}  // namespace

std::vector<Region> RegionsOf(Region page) {
  std::vector<Region> regions = {std::move(page)};
  for (size_t index = 0, splits = 0; index < regions.size() && splits < kMostGutters;) {
    const std::optional<Gutter> gutter = FindGutter(regions[index]);
    if (!gutter) {
      ++index;
      continue;
    }
    const std::array<Region, 4> parts = SplitAt(*gutter, regions[index]);
    regions.insert(regions.erase(regions.begin() + static_cast<ptrdiff_t>(index)), parts.begin(), parts.end());
    ++splits;
  }
  return regions;
}

}  // namespace kvsift

// Where a page's words lie, as `pdftotext -bbox-layout` says.
#pragma once
#include <string>
#include <string_view>
#include <vector>

namespace kvsift {

/// A word, a phrase or a paragraph. It is measured in points, with the text upright.
struct Cell {
  std::string text;
  double left = 0;
  double right = 0;
  double top = 0;
  double bottom = 0;  // Of its first line.
  double foot = 0;    // The bottom of its last.
  size_t lines = 1;

  double width() const { return right - left; }
  double height() const { return bottom - top; }
  double middle() const { return (top + bottom) / 2; }
  /// As long as a line of prose.
  bool is_long() const { return width() > 11 * height(); }
  bool Overlaps(const Cell& other) const { return left < other.right && other.left < right; }
};

struct PdfPage {
  std::vector<Cell> words;  // poppler's own lines and blocks run across columns where a table is near.
  double area = 0;
  bool runs_leftward = false;  // It has Hebrew, Arabic or the like, whose words poppler gives reversed.
};

/// Reads the first page of `xml`, and removes it.
PdfPage TakePage(std::string_view& xml);

}  // namespace kvsift

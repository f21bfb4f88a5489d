// Where a page's words lie, as `pdftotext -bbox-layout` says.
#pragma once
#include <string>
#include <string_view>
#include <vector>

namespace kvsift {

/// Words on one line, with no wide gap between them. It is measured in points, with the text upright.
struct Phrase {
  std::string text;
  double left = 0;
  double right = 0;
  double top = 0;
  double bottom = 0;

  double width() const { return right - left; }
  double height() const { return bottom - top; }
  double middle() const { return (top + bottom) / 2; }
  void Append(const Phrase& next);
};

using PdfLine = std::vector<Phrase>;
using PdfBlock = std::vector<PdfLine>;

struct PdfPage {
  std::vector<PdfBlock> blocks;  // In reading order. None is empty, nor is any line.
  double area = 0;
  bool runs_leftward = false;  // It has Hebrew, Arabic or the like, whose words poppler gives reversed.
};

/// Reads the first page of `xml`, and removes it.
PdfPage TakePage(std::string_view& xml);

}  // namespace kvsift

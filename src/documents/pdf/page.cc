#include "documents/pdf/page.h"

#include <utf8proc.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <pugixml.hpp>

namespace kvsift {
namespace {

enum class Heading : uint8_t { kRight, kUp, kDown };

double Number(pugi::xml_node node, const char* name) {
  const double number = node.attribute(name).as_double();
  return std::isfinite(number) ? number : 0;
}

/// A wide table is often turned on its side. The steps from word to word show which way most of the text runs.
Heading HeadingOf(pugi::xml_node page) {
  double across = 0;
  double down = 0;
  for (const pugi::xpath_node& line : page.select_nodes("flow/block/line")) {
    across += std::abs(Number(line.node().last_child(), "xMin") - Number(line.node().first_child(), "xMin"));
    down += Number(line.node().last_child(), "yMin") - Number(line.node().first_child(), "yMin");
  }
  if (std::abs(down) <= across) return Heading::kRight;
  return down > 0 ? Heading::kDown : Heading::kUp;
}

Cell Upright(pugi::xml_node word, Heading heading) {
  const Cell box{word.child_value(), Number(word, "xMin"), Number(word, "xMax"), Number(word, "yMin"),
                 Number(word, "yMax")};
  if (heading == Heading::kUp) return {box.text, -box.bottom, -box.top, box.left, box.right, box.right};
  if (heading == Heading::kDown) return {box.text, box.top, box.bottom, -box.right, -box.left, -box.left};
  return {box.text, box.left, box.right, box.top, box.bottom, box.bottom};
}

bool StartsLeftward(const std::string& word) {
  utf8proc_int32_t letter = 0;
  if (utf8proc_iterate(reinterpret_cast<const uint8_t*>(word.c_str()), -1, &letter) <= 0) return false;
  const int direction = utf8proc_get_property(letter)->bidi_class;
  return direction == UTF8PROC_BIDI_CLASS_R || direction == UTF8PROC_BIDI_CLASS_AL;
}

}  // namespace

PdfPage TakePage(std::string_view& xml) {
  constexpr std::string_view kEnd = "</page>";
  const size_t begin = xml.find("<page ");
  const size_t end = xml.find(kEnd, begin);
  if (end == std::string_view::npos) return {};
  std::string source(xml.substr(begin, end + kEnd.size() - begin));
  xml.remove_prefix(end + kEnd.size());
  std::erase(source, '\0');
  pugi::xml_document document;
  document.load_buffer_inplace(source.data(), source.size(), pugi::parse_default, pugi::encoding_utf8);
  const pugi::xml_node root = document.first_child();
  const Heading heading = HeadingOf(root);
  PdfPage page{.area = Number(root, "width") * Number(root, "height")};
  for (const pugi::xpath_node& word : root.select_nodes("flow/block/line/word")) {
    page.words.push_back(Upright(word.node(), heading));
    page.runs_leftward = page.runs_leftward || StartsLeftward(page.words.back().text);
  }
  return page;
}

}  // namespace kvsift

#include "documents/pdf/page.h"

#include <utf8proc.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <pugixml.hpp>

namespace kvsift {
namespace {

/// In heights of the line. A space is about a quarter, and LaTeX leaves more than one between columns.
constexpr double kWideGap = 0.8;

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

Phrase Upright(pugi::xml_node word, Heading heading) {
  const Phrase box{word.child_value(), Number(word, "xMin"), Number(word, "xMax"), Number(word, "yMin"),
                   Number(word, "yMax")};
  if (heading == Heading::kUp) return {box.text, -box.bottom, -box.top, box.left, box.right};
  if (heading == Heading::kDown) return {box.text, box.top, box.bottom, -box.right, -box.left};
  return box;
}

bool StartsLeftward(const std::string& word) {
  utf8proc_int32_t letter = 0;
  if (utf8proc_iterate(reinterpret_cast<const uint8_t*>(word.c_str()), -1, &letter) <= 0) return false;
  const int direction = utf8proc_get_property(letter)->bidi_class;
  return direction == UTF8PROC_BIDI_CLASS_R || direction == UTF8PROC_BIDI_CLASS_AL;
}

}  // namespace

void Phrase::Append(const Phrase& next) {
  // Words touch where only the font changes.
  text += (std::abs(next.left - right) < next.height() / 20 ? "" : " ") + next.text;
  left = std::min(left, next.left);
  right = std::max(right, next.right);
}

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
  for (const pugi::xpath_node& found : root.select_nodes("flow/block[line/word]")) {
    PdfBlock& block = page.blocks.emplace_back();
    for (const pugi::xml_node words : found.node().children("line")) {
      PdfLine line;
      for (const pugi::xml_node node : words.children("word")) {
        const Phrase word = Upright(node, heading);
        page.runs_leftward = page.runs_leftward || StartsLeftward(word.text);
        if (line.empty() || word.left - line.back().right > kWideGap * word.height()) {
          line.push_back(word);
        } else {
          line.back().Append(word);
        }
      }
      if (!line.empty()) block.push_back(std::move(line));
    }
  }
  return page;
}

}  // namespace kvsift

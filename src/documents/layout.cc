#include "documents/layout.h"

#include <algorithm>
#include <utility>

#include "base/strings.h"

namespace kvsift {
namespace {

/// A name stays within its line, whatever it holds.
std::string HeadingOf(const TextFile& file, bool shows_name, bool follows) {
  return Cat(follows ? "\n\n" : "", shows_name ? Cat("File: ", OneLine(file.name), "\n\n") : "");
}

size_t LineEnds(std::string_view text) { return std::ranges::count(text, '\n'); }

std::vector<size_t> PageLines(const TextFile& file) {
  if (!std::ranges::is_sorted(file.page_starts) ||
      (!file.page_starts.empty() && file.page_starts.back() > file.text.size()))
    throw InputError(Cat("the pages of ", Quote(file.name), " must start in order, within its text."));
  std::vector<size_t> lines;
  size_t done = 0;
  for (const size_t start : file.page_starts) {
    lines.push_back((lines.empty() ? 1 : lines.back()) +
                    LineEnds(std::string_view(file.text).substr(done, start - done)));
    done = start;
  }
  return lines;
}

}  // namespace

std::string Files::Text() const {
  std::string text;
  for (const TextFile& file : read) text.append(HeadingOf(file, shows_names, !text.empty())).append(Trim(file.text));
  return text;
}

std::string_view PlacedFile::TextIn(std::string_view bytes) const {
  for (size_t line = 0; line < heading_lines; ++line) bytes.remove_prefix(bytes.find('\n') + 1);
  return bytes;
}

void PlaceFiles(const Model& model, const Files& files, bool follows, std::vector<Token>& tokens, Layout& layout) {
  for (const TextFile& file : files.read) {
    const std::string_view text = Trim(file.text);
    if (text.empty()) continue;
    const std::string heading = HeadingOf(file, files.shows_names, std::exchange(follows, true));
    const std::string_view skipped = std::string_view(file.text).substr(0, text.data() - file.text.data());
    const size_t begin = tokens.size();
    std::ranges::copy(model.Tokenize(heading + std::string(text)), std::back_inserter(tokens));
    layout.push_back(
        {file.name, begin, tokens.size(), LineEnds(heading), 1 + LineEnds(skipped), PageLines(file), file.page_names});
  }
}

std::string LayoutNote(const Layout& layout) {
  Json files = Json::array();
  for (const PlacedFile& file : layout) {
    files.push_back({{"name", file.name},
                     {"begin", file.begin},
                     {"end", file.end},
                     {"heading_lines", file.heading_lines},
                     {"first_line", file.first_line},
                     {"page_lines", file.page_lines}});
    if (!file.page_names.empty()) files.back()["page_names"] = file.page_names;
  }
  return DumpJson({{"files", std::move(files)}});
}

Layout LayoutInNote(const std::string& note, size_t tokens) try {
  constexpr size_t kMostHeadingLines = 4;
  Layout layout;
  const Json json = ParseJson(note, 4);
  for (const Json& file : json.at("files")) {
    const size_t least = layout.empty() ? 0 : layout.back().end;
    const PlacedFile& placed = layout.emplace_back(
        file.at("name"), file.at("begin"), file.at("end"), file.at("heading_lines"), file.at("first_line"),
        file.at("page_lines"), file.value("page_names", std::vector<std::string>()));
    if (placed.begin < least || placed.end < placed.begin || placed.end > tokens ||
        placed.heading_lines > kMostHeadingLines)
      return {};
  }
  return layout;
} catch (const Json::exception&) {
  return {};
} catch (const JsonPastLimit&) {
  return {};
}

}  // namespace kvsift

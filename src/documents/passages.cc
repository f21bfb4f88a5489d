#include "documents/passages.h"

#include <algorithm>

#include "base/strings.h"

namespace kvsift {
namespace {

constexpr size_t kLongestPassage = 400;
constexpr size_t kLongestRow = 4096;
/// A shorter one is taken for a number or an abbreviation.
constexpr size_t kShortestSentence = 16;
constexpr size_t kMostSources = 3;
constexpr double kLeastOfBest = 0.1;

bool IsBlank(char byte) { return kWhiteSpace.find(byte) != std::string_view::npos; }

/// Whether the line that ends there looks like prose that was wrapped.
bool IsWrapped(std::string_view text, size_t end) {
  constexpr size_t kNarrowest = 30;
  const auto is_letter = [](char byte) {
    return static_cast<unsigned char>(byte) > '~' || std::isalpha(byte, std::locale::classic());
  };
  const size_t next = text.find_first_not_of(' ', end + 1);
  if (end < kNarrowest || next == std::string_view::npos ||
      text.substr(end - kNarrowest, kNarrowest).find('\n') != std::string_view::npos)
    return false;
  return (is_letter(text[end - 1]) || text[end - 1] == ',') &&
         (is_letter(text[next]) || std::isdigit(text[next], std::locale::classic()));
}

/// One after a sentence's end is a typist's.
bool HasWideGap(std::string_view line) {
  for (size_t at = 0; (at = line.find("   ", at)) != std::string_view::npos; at = line.find_first_not_of(' ', at)) {
    if (at > 0 && std::string_view(".?!").find(line[at - 1]) == std::string_view::npos) return true;
  }
  return false;
}

/// Where a table's row that starts there ends. Its cells lie between bars, tabs or wide gaps, or in a CSV, anyhow.
std::optional<size_t> RowEnd(std::string_view text, size_t begin, bool is_csv) {
  const size_t before = text.substr(0, begin).find_last_not_of(" \t");
  if (before != std::string_view::npos && text[before] != '\n') return std::nullopt;
  const std::string_view rest = text.substr(begin, kLongestRow);
  size_t end = rest.find('\n');
  // A quoted cell may have several lines. So may a row between the rules of a grid.
  const bool is_in_grid = before != std::string_view::npos && before > 0 && text[before - 1] == '+' && rest[0] == '|';
  while (end < rest.size() - 1 &&
         (is_csv ? std::ranges::count(rest.substr(0, end), '"') % 2 == 1 : is_in_grid && rest[end + 1] == '|'))
    end = rest.find('\n', end + 1);
  if (end == std::string_view::npos && begin + rest.size() < text.size()) return std::nullopt;
  const std::string_view row = Trim(rest.substr(0, end));
  const bool is_rule = row.size() > 2 && row.find_first_not_of("-=+: ") == std::string_view::npos &&
                       row.find_first_of("+ ") != std::string_view::npos;
  const bool has_cells = row.starts_with('|') || row.find('\t') != std::string_view::npos || HasWideGap(row);
  return is_csv || is_rule || has_cells ? std::optional(begin + row.size()) : std::nullopt;
}

size_t PassageEnd(std::string_view text, size_t begin) {
  const size_t most = std::min(text.size(), begin + kLongestPassage);
  size_t last_blank = 0;
  for (size_t end = begin + 1; end < most; ++end) {
    const std::string_view passage = text.substr(begin, end - begin);
    if (passage.ends_with("。") || (text[end] == '\n' && !IsWrapped(text, end))) return end;
    if (!IsBlank(text[end])) continue;
    if (passage.size() >= kShortestSentence && std::string_view(".?!").find(passage.back()) != std::string_view::npos)
      return end;
    last_blank = end;
  }
  if (most == text.size()) return most;
  return last_blank > 0 ? last_blank
                        : begin + std::max<size_t>(1, ValidUtf8Prefix(text.substr(begin, kLongestPassage)));
}

void AddSources(const PlacedFile& file, const std::map<size_t, double>& weights, const PieceOf& piece_of,
                std::vector<Source>& sources) {
  std::string bytes;
  std::vector<size_t> ends;
  for (size_t token = file.begin; token < file.end; ++token) ends.push_back((bytes += piece_of(token)).size());
  const std::string_view text = file.TextIn(bytes);
  const size_t heading = bytes.size() - text.size();
  auto weight = weights.lower_bound(file.begin);
  size_t line = file.first_line;
  size_t counted = 0;
  for (const auto [begin, end, is_row] : PassagesOf(text, file.name)) {
    line += std::ranges::count(text.substr(counted, begin - counted), '\n');
    counted = begin;
    double share = 0;
    for (; weight != weights.end() && weight->first < file.end && ends[weight->first - file.begin] <= heading + end;
         ++weight)
      share += ends[weight->first - file.begin] > heading ? weight->second : 0;
    const size_t page = std::ranges::upper_bound(file.page_lines, line) - file.page_lines.begin();
    const std::string_view passage = text.substr(begin, end - begin);
    // A prompt may have a passage twice.
    const auto known = share == 0 ? sources.end() : std::ranges::find_if(sources, [&](const Source& one) {
      return one.line == line && one.text == passage && one.file == file.name;
    });
    if (known != sources.end()) {
      known->share += share;
    } else if (share > 0) {
      sources.push_back({file.name, line, page, std::string(passage), share,
                         page > 0 && page <= file.page_names.size() ? file.page_names[page - 1] : ""});
    }
  }
}

}  // namespace

std::vector<Passage> PassagesOf(std::string_view text, std::string_view name) {
  const bool is_csv = Lowercase(name).ends_with(".csv");
  std::vector<Passage> passages;
  for (size_t end = 0, begin = 0; (begin = text.find_first_not_of(kWhiteSpace, end)) != std::string_view::npos;) {
    const std::optional<size_t> row_end = RowEnd(text, begin, is_csv);
    end = row_end ? *row_end : PassageEnd(text, begin);
    passages.push_back({begin, begin + Trim(text.substr(begin, end - begin)).size(), row_end.has_value()});
  }
  return passages;
}

bool HasWords(std::string_view text) {
  return std::ranges::any_of(text, [](char byte) {
    return static_cast<unsigned char>(byte) > 0x7F || std::isalnum(byte, std::locale::classic());
  });
}

std::string Source::Place() const {
  if (!page_name.empty()) return page_name;
  return page > 0 ? Cat("page ", page) : Cat("line ", line);
}

std::vector<Source> BestPassages(const Layout& layout, const std::map<size_t, double>& weights,
                                 const PieceOf& piece_of) {
  std::vector<Source> sources;
  for (const PlacedFile& file : layout) {
    if (weights.lower_bound(file.begin) != weights.lower_bound(file.end)) AddSources(file, weights, piece_of, sources);
  }
  double total = 0;
  for (const Source& source : sources) total += source.share;
  for (Source& source : sources) source.share /= total;
  std::ranges::stable_sort(sources, std::greater(), &Source::share);
  while (sources.size() > kMostSources || (!sources.empty() && sources.back().share < kLeastOfBest * sources[0].share))
    sources.pop_back();
  return sources;
}

}  // namespace kvsift

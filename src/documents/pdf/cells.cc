#include "documents/pdf/cells.h"

#include <utf8proc.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <iterator>
#include <sstream>
#include <utility>

namespace kvsift {
namespace {

bool StartsInLowerCase(const std::string& text) {
  utf8proc_int32_t letter = 0;
  return utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.c_str()), -1, &letter) > 0 &&
         utf8proc_islower(letter) != 0;
}

std::vector<CellRow> RowsOf(std::vector<Cell> cells) {
  std::ranges::stable_sort(cells, {}, &Cell::middle);
  std::vector<CellRow> rows;
  for (Cell& cell : cells) {
    if (rows.empty() ||
        cell.middle() - rows.back()[0].middle() > 0.4 * std::min(cell.height(), rows.back()[0].height()))
      rows.emplace_back();
    rows.back().push_back(std::move(cell));
  }
  for (CellRow& row : rows) std::ranges::stable_sort(row, {}, &Cell::left);
  return rows;
}

/// How many words from the first are one line of justified prose, whose spaces may be wide but are all alike.
size_t EvenlySpaced(std::span<const Cell> words) {
  constexpr size_t kLeastWords = 7;
  const auto gap = [&](size_t word) { return words[word].left - words[word - 1].right; };
  size_t count = 1;
  while (count < words.size() && gap(count) < 2 * words[0].height() && std::abs(gap(count) - gap(1)) < gap(1) / 20)
    ++count;
  const size_t small = std::ranges::count_if(words.first(count), StartsInLowerCase, &Cell::text);
  return count >= kLeastWords && 2 * small > count ? count : 1;
}

/// A space is a quarter of the height, or in a typewriter's font, a letter's width. LaTeX's columns are further apart.
bool IsSpace(const Cell& before, const Cell& after) {
  const double letter = (before.width() + after.width()) / static_cast<double>(before.text.size() + after.text.size());
  return after.left - before.right <= std::max(0.7 * std::min(before.height(), after.height()), 1.2 * letter);
}

void AddPhrases(std::span<const Cell> words, std::vector<Cell>& phrases) {
  size_t prose_end = 0;
  for (size_t index = 0; index < words.size(); ++index) {
    const Cell& word = words[index];
    if (index > 0 && (index < prose_end || IsSpace(words[index - 1], word))) {
      Cell& phrase = phrases.back();
      // Words touch where only the font changes.
      phrase.text += (std::abs(word.left - phrase.right) < word.height() / 20 ? "" : " ") + word.text;
      phrase.right = std::max(phrase.right, word.right);
    } else {
      phrases.push_back(word);
    }
    if (index >= prose_end) prose_end = index + EvenlySpaced(words.subspan(index));
  }
}

/// The dots that lead from a title to its page are only a wide gap.
void DropLeaders(CellRow& words) {
  CellRow kept;
  for (auto first = words.begin(); first != words.end();) {
    const auto end =
        std::find_if(first + 1, words.end(), [&](const Cell& word) { return first->text != "." || word.text != "."; });
    if (end - first < 4) kept.insert(kept.end(), first, end);
    first = end;
  }
  words = std::move(kept);
}

bool IsMostlyLowerCase(const std::string& text) {
  std::istringstream stream(text);
  const std::vector<std::string> words(std::istream_iterator<std::string>(stream), {});
  return 3 * std::ranges::count_if(words, StartsInLowerCase) > std::ssize(words);
}

/// A loosely justified line falls into phrases, which together are just as wide as the line next to it.
void MendLooseLines(CellRow& row, const CellRow& neighbours) {
  for (const Cell& model : neighbours) {
    const double height = model.height();
    const auto first = std::ranges::find_if(row, [&](const Cell& cell) { return cell.Overlaps(model); });
    if (!model.is_long() || first == row.end() || std::abs(first->middle() - model.middle()) > 1.8 * height) continue;
    Cell line = *first;
    auto end = first + 1;
    for (; end != row.end() && end->Overlaps(model) && end->left - line.right < 2.5 * height; ++end) {
      line.text += ' ' + end->text;
      line.right = end->right;
    }
    const bool is_as_wide =
        std::abs(line.left - model.left) < 3 * height && std::abs(line.right - model.right) < height / 4;
    if (!is_as_wide || !IsMostlyLowerCase(line.text)) continue;
    *first = std::move(line);
    row.erase(first + 1, end);
  }
}

bool RunsOn(const Cell& line, const Cell& next) {
  const double height = line.height();
  if (!line.is_long() || std::abs(next.left - line.left) > 3 * height) return false;
  const bool is_justified = next.is_long() && std::abs(next.right - line.right) < height / 10;
  return is_justified || (StartsInLowerCase(next.text) && next.right - line.right < line.width() / 2);
}

struct PlacedLine {
  size_t row;
  size_t index;
};

/// The phrase and those that it runs on into.
std::vector<PlacedLine> ChainFrom(std::span<const CellRow> rows, PlacedLine first) {
  std::vector<PlacedLine> chain = {first};
  for (size_t row = first.row + 1; row < rows.size(); ++row) {
    const Cell& line = rows[chain.back().row][chain.back().index];
    if (rows[row][0].middle() - line.middle() > 1.8 * line.height()) break;
    const auto below = std::ranges::find_if(rows[row], [&](const Cell& cell) { return cell.Overlaps(line); });
    if (below == rows[row].end()) continue;
    const bool is_alone = below + 1 == rows[row].end() || !below[1].Overlaps(line);
    if (!is_alone || below->lines == 0 || !RunsOn(line, *below)) break;
    chain.push_back({row, static_cast<size_t>(below - rows[row].begin())});
  }
  return chain;
}

/// A column of long labels looks like a paragraph, but each has a figure on its own baseline.
bool AreLabels(std::span<const CellRow> rows, std::span<const PlacedLine> chain) {
  const size_t with_figure = std::ranges::count_if(chain, [&](PlacedLine place) {
    const Cell& line = rows[place.row][place.index];
    return std::ranges::any_of(rows[place.row], [&](const Cell& cell) {
      return &cell != &line && !cell.is_long() && std::abs(cell.bottom - line.bottom) < line.height() / 10;
    });
  });
  return with_figure > 1 && 3 * with_figure >= 2 * chain.size();
}

void Absorb(Cell& paragraph, Cell& line) {
  // As pdftotext mends a word that a line's end has split.
  paragraph.text.ends_with('-') ? paragraph.text.pop_back() : paragraph.text.push_back('\n');
  paragraph.text += line.text;
  paragraph.left = std::min(paragraph.left, line.left);
  paragraph.right = std::max(paragraph.right, line.right);
  paragraph.foot = line.foot;
  paragraph.lines += std::exchange(line.lines, 0);
}

}  // namespace

std::vector<CellRow> CellsOf(std::vector<Cell> words) {
  std::vector<Cell> phrases;
  for (CellRow& row : RowsOf(std::move(words))) {
    DropLeaders(row);
    AddPhrases(row, phrases);
  }
  std::vector<CellRow> rows = RowsOf(std::move(phrases));
  // The lines of two columns may take turns.
  for (size_t row = 1; row < rows.size(); ++row) {
    for (size_t step = 1; step <= std::min<size_t>(row, 2); ++step) MendLooseLines(rows[row], rows[row - step]);
  }
  for (size_t row = rows.size(); row-- > 1;) {
    for (size_t step = 1; step <= std::min<size_t>(row, 2); ++step) MendLooseLines(rows[row - step], rows[row]);
  }
  for (size_t row = 0; row < rows.size(); ++row) {
    for (size_t index = 0; index < rows[row].size(); ++index) {
      if (rows[row][index].lines == 0) continue;
      const std::vector<PlacedLine> chain = ChainFrom(rows, {row, index});
      if (AreLabels(rows, chain)) continue;
      for (const PlacedLine next : std::span(chain).subspan(1)) Absorb(rows[row][index], rows[next.row][next.index]);
    }
  }
  for (CellRow& row : rows) std::erase_if(row, [](const Cell& cell) { return cell.lines == 0; });
  std::erase_if(rows, std::mem_fn(&CellRow::empty));
  return rows;
}

}  // namespace kvsift

#include "eval/tasks/haystack.h"

#include <algorithm>
#include <map>

#include "base/strings.h"

namespace kvsift {
namespace {

/// Text without spaces is cut into words of this many bytes.
constexpr size_t kLongestWord = 48;
constexpr size_t kLongestSentence = 60;
constexpr std::string_view kSpaces = " \t\n\r\f\v";

size_t PlaceOf(const Needle& needle, size_t count) {
  return static_cast<size_t>(needle.depth * static_cast<double>(count));
}

}  // namespace

Haystack::Haystack(std::string_view text) {
  for (text = Trim(text); !text.empty(); text.remove_prefix(std::min(text.size(), text.find_first_not_of(kSpaces)))) {
    const std::string_view start = text.substr(0, kLongestWord);
    const size_t length = std::max<size_t>(1, std::min(start.find_first_of(kSpaces), ValidUtf8Prefix(start)));
    const bool is_whole = length == text.size() || kSpaces.find(text[length]) != std::string_view::npos;
    words_.push_back(std::string(text.substr(0, length)) + (is_whole ? " " : ""));
    text.remove_prefix(length);
  }
}

size_t Haystack::NextSentence(size_t word) const {
  for (size_t next = word; next < word + kLongestSentence; ++next) {
    const std::string& before = words_[(next + words_.size() - 1) % words_.size()];
    if (before.ends_with(". ") || before.ends_with("? ") || before.ends_with("! ")) return next;
  }
  return word;
}

std::string Haystack::Excerpt(size_t words, const std::vector<Needle>& needles, Draws draws) const {
  const size_t first = NextSentence(draws.Below(words_.size()));
  std::map<size_t, std::string> inserts;
  for (const Needle& needle : needles)
    inserts[std::min(first + words, NextSentence(first + PlaceOf(needle, words)))] += needle.text + " ";
  std::string text;
  for (size_t word = first; word <= first + words; ++word) {
    if (inserts.contains(word)) text += inserts[word];
    if (word < first + words) text += words_[word % words_.size()];
  }
  return std::string(Trim(text));
}

std::string JoinLines(const std::vector<std::string>& lines, const std::vector<Needle>& needles) {
  std::map<size_t, std::string> inserts;
  for (const Needle& needle : needles) inserts[PlaceOf(needle, lines.size())] += needle.text + "\n";
  std::string text;
  for (size_t line = 0; line <= lines.size(); ++line) {
    if (inserts.contains(line)) text += inserts[line];
    if (line < lines.size()) text += lines[line] + "\n";
  }
  return std::string(Trim(text));
}

}  // namespace kvsift

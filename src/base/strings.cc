#include "base/strings.h"

#include <algorithm>
#include <cwchar>
#include <map>
#include <numeric>
#include <utility>
#include <vector>

namespace kvsift {
namespace {

size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), size_t{0});
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::string Join(std::span<const std::string> parts, std::string_view separator) {
  std::string joined;
  for (size_t i = 0; i < parts.size(); ++i) joined.append(i == 0 ? "" : separator).append(parts[i]);
  return joined;
}

std::string Lowercase(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) letter = std::tolower(letter, std::locale::classic());
  return lower;
}

std::string_view Trim(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kWhiteSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kWhiteSpace) + 1);
}

std::string OneLine(std::string_view text) {
  constexpr size_t kLongest = 200;
  std::string shown(text.size() > kLongest ? text.substr(0, ValidUtf8Prefix(text.substr(0, kLongest))) : text);
  std::ranges::replace_if(shown, [](char letter) { return std::iscntrl(letter, std::locale::classic()); }, '?');
  for (size_t at = 0; (at += ValidUtf8Prefix(std::string_view(shown).substr(at))) < shown.size();) shown[at] = '?';
  return shown + (text.size() > kLongest ? "..." : "");
}

std::string LastLine(std::string_view text) { return OneLine(Trim(text).substr(Trim(text).rfind('\n') + 1)); }

std::string Quote(std::string_view text) { return Cat('"', OneLine(text), '"'); }

std::string EscapeMarkup(std::string_view text) {
  static const std::map<char, std::string_view> entities = {
      {'&', "&amp;"}, {'<', "&lt;"}, {'>', "&gt;"}, {'"', "&quot;"}, {'\'', "&#39;"}};
  std::string escaped;
  for (const char letter : text) {
    // XML has no way to write most control characters.
    if (static_cast<unsigned char>(letter) < ' ') {
      escaped += ' ';
    } else {
      escaped += entities.contains(letter) ? entities.at(letter) : std::string_view(&letter, 1);
    }
  }
  return escaped;
}

std::string EscapeLines(std::string_view text) {
  std::string escaped;
  for (size_t end = text.find('\n'); end != std::string_view::npos; end = text.find('\n')) {
    escaped += EscapeMarkup(text.substr(0, end)) + '\n';
    text.remove_prefix(end + 1);
  }
  return escaped + EscapeMarkup(text);
}

std::string Nearest(std::string_view word, std::span<const std::string> candidates) {
  const std::string lower = Lowercase(word);
  // An abbreviation, such as "window" for "window_size", is nearer than its count of edits says.
  const auto distance = [&](const std::string& name) {
    return name.starts_with(lower) ? 0 : EditDistance(lower, name);
  };
  return candidates.empty() ? "" : std::ranges::min(candidates, {}, distance);
}

size_t ValidUtf8Prefix(std::string_view text) {
  const auto& utf8 = std::use_facet<std::codecvt<char32_t, char8_t, std::mbstate_t>>(std::locale::classic());
  const auto* begin = reinterpret_cast<const char8_t*>(text.data());
  std::mbstate_t state{};
  return static_cast<size_t>(utf8.length(state, begin, begin + text.size(), text.size()));
}

}  // namespace kvsift

#include "documents/patterns.h"

#include <ranges>
#include <span>

#include "platform/posix.h"

namespace kvsift {
namespace {

std::vector<std::string> PartsOf(std::string_view text, char separator) {
  std::vector<std::string> parts;
  for (const auto part : std::views::split(text, separator)) {
    if (!part.empty()) parts.emplace_back(part.begin(), part.end());
  }
  return parts;
}

bool MatchesParts(std::span<const std::string> pattern, std::span<const std::string> path) {
  // Whether the pattern so far matches the path's first n parts.
  std::vector<bool> reached(path.size() + 1);
  reached[0] = true;
  for (const std::string& part : pattern) {
    if (part == "**") {
      for (size_t n = 1; n < reached.size(); ++n) reached[n] = reached[n] || reached[n - 1];
      continue;
    }
    for (size_t n = path.size(); n > 0; --n)
      reached[n] = reached[n - 1] && MatchesGlob(part.c_str(), path[n - 1].c_str());
    reached[0] = false;
  }
  return reached.back();
}

}  // namespace

void Patterns::Add(std::string_view line) {
  while (line.ends_with(' ') && !line.ends_with("\\ ")) line.remove_suffix(1);
  Pattern pattern{{}, line.starts_with('!'), line.ends_with('/')};
  line.remove_prefix(pattern.negates ? 1 : 0);
  line.remove_suffix(pattern.wants_folder ? 1 : 0);
  pattern.parts = PartsOf(line, '/');
  if (pattern.parts.empty()) return;
  // At the end it stands for what is inside, and not for the folder itself.
  if (pattern.parts.back() == "**") pattern.parts.emplace_back("*");
  if (line.find('/') == std::string_view::npos) pattern.parts.insert(pattern.parts.begin(), "**");
  patterns_.push_back(std::move(pattern));
}

void Patterns::AddLines(std::string_view bytes) {
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.remove_prefix(3);
  for (std::string& line : PartsOf(bytes, '\n')) {
    if (line.ends_with('\r')) line.pop_back();
    if (!line.starts_with('#')) Add(line);
  }
}

std::optional<bool> Patterns::Match(std::string_view path, bool is_folder) const {
  const std::vector<std::string> parts = PartsOf(path, '/');
  for (const Pattern& pattern : patterns_ | std::views::reverse) {
    if ((is_folder || !pattern.wants_folder) && MatchesParts(pattern.parts, parts)) return !pattern.negates;
  }
  return std::nullopt;
}

}  // namespace kvsift

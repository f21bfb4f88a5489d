#pragma once
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "eval/tasks/draws.h"

namespace kvsift {

/// A sentence to hide, and how far into the text, from 0 to 1.
struct Needle {
  std::string text;
  double depth;
};

/// Prose to hide facts in. It starts over where it ends.
class Haystack {
 public:
  explicit Haystack(std::string_view text);

  bool empty() const { return words_.empty(); }
  /// `words` words from a random sentence on, with each needle between two sentences.
  std::string Excerpt(size_t words, const std::vector<Needle>& needles, Draws draws) const;

 private:
  size_t NextSentence(size_t word) const;

  std::vector<std::string> words_;  // Each with the space after it, if it has one.
};

/// Puts each needle among the lines, and joins them.
std::string JoinLines(const std::vector<std::string>& lines, const std::vector<Needle>& needles);

/// A line that says nothing.
inline constexpr std::string_view kNoiseLine =
    "The road is long. The river is wide. The day is warm. On we walk. Up and down again.";

}  // namespace kvsift

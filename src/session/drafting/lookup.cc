#include "session/drafting/lookup.h"

#include <algorithm>

namespace kvsift {
namespace {

constexpr std::array<size_t, 5> kLengthEnds = {2, 3, 5, 8, 15};
constexpr double kMatchFade = 0.97;

size_t KindOfMatch(size_t length) { return std::ranges::lower_bound(kLengthEnds, length) - kLengthEnds.begin(); }

}  // namespace

// A scan needs no index in memory, and takes far less time than attention over the same tokens.
Lookup::Match Lookup::Find(std::span<const Token> text, std::span<const Token> newest) {
  std::array<Token, kLongestMatch> ending{};  // Backwards.
  const size_t size = std::min(kLongestMatch, text.size() + newest.size());
  const size_t own = std::min(size, newest.size());
  std::copy_n(text.rbegin(), size - own, std::copy_n(newest.rbegin(), own, ending.begin()));
  Match best;
  for (size_t end = text.size(); end-- > 1 && best.length < size;) {
    size_t length = 0;
    while (length < std::min(size, end) && text[end - 1 - length] == ending[length]) ++length;
    if (length > best.length) best = {length, text.subspan(end)};
  }
  return best;
}

double Lookup::Chance(size_t length, size_t quoted) const {
  if (length - quoted < std::min(shortest_, kLongestMatch) || quoted >= most_) return 0;
  return accepted_[KindOfMatch(length)] / judged_[KindOfMatch(length)];
}

void Lookup::NoteVerdict(size_t length, bool is_accepted) {
  const size_t kind = KindOfMatch(length);
  accepted_[kind] = kMatchFade * accepted_[kind] + (is_accepted ? 1 : 0);
  judged_[kind] = kMatchFade * judged_[kind] + 1;
}

}  // namespace kvsift

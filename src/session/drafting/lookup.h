#pragma once
#include <array>
#include <cstddef>
#include <span>

#include "kvsift/model.h"

namespace kvsift {

/// Guesses that a reply which repeats some earlier tokens goes on as they did. The longer the repetition, the likelier
/// that is; how likely, it learns from the reply's own verdicts.
class Lookup {
 public:
  /// A longer repetition is no surer.
  static constexpr size_t kLongestMatch = 24;

  struct Match {
    size_t length = 0;
    std::span<const Token> sequel = {};  // Not empty, unless nothing matches.
  };

  /// The longest run in `text` that `text` and then `newest` end with; of several, the last.
  static Match Find(std::span<const Token> text, std::span<const Token> newest);

  /// That the next token is right, after a match of this length.
  double Chance(size_t length) const;
  void NoteVerdict(size_t length, bool is_accepted);

 private:
  // For lengths up to 3, 5, 8, 15 and beyond. They start as five verdicts each.
  std::array<double, 5> accepted_ = {2.25, 3.0, 3.75, 4.4, 4.75};
  std::array<double, 5> judged_ = {5, 5, 5, 5, 5};
};

}  // namespace kvsift

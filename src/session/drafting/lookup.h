#pragma once
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "kvsift/model.h"

namespace kvsift {

/// Guesses that a reply which repeats some earlier tokens goes on as they did. The longer the repetition, the likelier
/// that is; how likely, it learns from the reply's own verdicts.
class Lookup {
 public:
  /// A longer repetition is no surer.
  static constexpr size_t kLongestMatch = 24;

  /// It drafts up to `most` tokens, after a match of at least `shortest`.
  explicit Lookup(size_t shortest = 2, size_t most = SIZE_MAX) : shortest_(shortest), most_(most) {}

  bool is_on() const { return most_ > 0; }

  struct Match {
    size_t length = 0;
    std::span<const Token> sequel = {};  // Not empty, unless nothing matches.
  };

  /// The longest run in `text` that `text` and then `newest` end with; of several, the last.
  static Match Find(std::span<const Token> text, std::span<const Token> newest);

  /// That the next token is right, after a match of this length, of which the last `quoted` tokens are drafts.
  double Chance(size_t length, size_t quoted = 0) const;
  void NoteVerdict(size_t length, bool is_accepted);

 private:
  size_t shortest_;
  size_t most_;
  // For lengths up to 2, 3, 5, 8, 15 and beyond. They start as five verdicts each.
  std::array<double, 6> accepted_ = {1.25, 2.25, 3.0, 3.75, 4.4, 4.75};
  std::array<double, 6> judged_ = {5, 5, 5, 5, 5, 5};
};

}  // namespace kvsift

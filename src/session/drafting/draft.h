#pragma once
#include <optional>
#include <vector>

#include "session/drafting/pass_clock.h"

namespace kvsift {

/// What a draft takes for its own recurrent state and for the newest pages of its windows.
inline size_t StateCopyBytes(const CacheShape& shape) { return shape.BytesAtMost(0, 0) - shape.BytesAtMost(0, {}); }

/// The tokens that may come next, as a tree with the chance of each. Its root is the last token that has been drawn.
class Draft {
 public:
  enum class Origin : uint8_t { kGuess, kRival, kQuote };
  struct Node {
    Token token;
    size_t parent = 0;
    Origin origin = Origin::kGuess;
    size_t kind = 0;    // A guess's sureness, or the length of the match before a quoted token.
    double chance = 1;  // That it and all before it are right.
    size_t depth = 0;
    std::optional<size_t> place = {};  // In the tree that is verified.
  };
  /// What a round has room for, and what its time is worth.
  struct Terms {
    size_t tokens;  // These two leave out the root.
    size_t depth;
    size_t branches;
    size_t sharers;
    double rate;      // The tokens that a second is worth.
    PassClock clock;  // For the exact pass.
  };

  /// `owed` have been drawn, and the sequence lacks them.
  Draft(std::span<const Token> owed, const Terms& terms);

  const Terms& terms() const { return terms_; }
  const std::vector<Node>& nodes() const { return nodes_; }
  size_t owed() const { return owed_.size(); }
  /// The node's `chance` is given as if its parent were certain. Returns its number.
  size_t Add(Node node);
  /// How many nodes are at least as likely as this one, and so would be verified before any below it.
  size_t RankOf(size_t node) const;
  /// The chance at which a token below the node pays for its part of the exact pass. A slow disk hides the first few.
  double PriceBelow(size_t node) const;
  /// The owed tokens, and those on the way to a node.
  std::vector<Token> TextTo(size_t node) const;

  /// Chooses the nodes that pay for their part of the pass, and at least `least`. The likeliest path goes first.
  void Choose(size_t least, bool reruns_after_rejection);
  /// From then on: the owed tokens and the chosen ones.
  const std::vector<Token>& tokens() const { return tokens_; }
  DraftTree tree() const { return {parents_}; }

 private:
  void Place(size_t node, std::span<const size_t> chosen);

  Terms terms_;
  std::vector<Token> owed_;
  std::vector<Node> nodes_;
  std::vector<Token> tokens_;
  std::vector<uint8_t> parents_;
};

}  // namespace kvsift

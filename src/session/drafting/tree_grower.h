#pragma once
#include <list>

#include "session/decoder.h"
#include "session/drafting/draft.h"

namespace kvsift {

struct GuessedNodes {
  std::optional<size_t> token;
  std::optional<size_t> rival;
};
/// Adds a guess and its rival below a node, but no token that would end the text.
GuessedNodes AddGuess(Draft& draft, size_t parent, const Sampler::Guess& guess, const DraftPace& pace,
                      const Vocabulary& vocabulary);

/// Grows a draft by an engine's passes over forks of a cache's heads. Each *leaf* that is likely enough has a fork, and
/// all take their steps together.
class TreeGrower {
 public:
  /// With `may_quote`, a step also checks what a lookup would put after a leaf, and so may go several tokens deep.
  TreeGrower(Draft& draft, const Sequence& sequence, Decoder& decoder, DraftPace& pace, Engine& engine, bool may_quote);

  /// The first step. The cache lacks `unread`, which end with the root. `read` gets a fork that has them.
  Passes Start(TokenCache cache, std::vector<Token> unread, TokenCache* read = nullptr);
  /// The others, for as long as they pay.
  Passes Grow();

 private:
  struct Sprout {
    size_t node;
    size_t quoted;  // Those of the step's quoted tokens that come before it.
    Sampler sampler;
  };
  struct Leaf {
    size_t node;
    TokenCache cache;
    Sampler sampler;
    std::vector<Token> tokens;  // For its next step: those that it lacks, and then quoted ones.
    size_t quoted = 0;
    size_t matched = 0;  // The length of the match before those.
    size_t agreed = 0;
    bool has_ended = false;
    std::vector<Sprout> sprouts = {};
    Follower follow = {};
  };

  Passes Step();
  void Quote(Leaf& leaf, size_t room) const;
  std::optional<size_t> Follow(Leaf& leaf, std::span<const float> logits);
  /// Takes back what was quoted wrongly, and makes leaves of the sprouts.
  void Settle(Leaf& leaf);
  /// The tokens that a step below the node would gain, less what they cost in it and in the exact pass.
  double ProfitOf(size_t node) const;

  Draft& draft_;
  const Sequence& sequence_;
  Decoder& decoder_;
  DraftPace& pace_;
  Engine& engine_;
  bool may_quote_;
  size_t most_leaves_;
  double step_seconds_ = 0;
  double token_seconds_ = 0;  // What each token beyond the first adds to a step.
  std::list<Leaf> leaves_;
  std::vector<float> padded_;
  size_t steps_ = 0;
};

}  // namespace kvsift

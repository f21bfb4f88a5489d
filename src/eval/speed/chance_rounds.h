#pragma once
#include <functional>
#include <random>
#include <span>
#include <string>

#include "session/sequence.h"

namespace kvsift {

/// Does the work of drafting and verifying, and lets chance say which drafts are accepted. Its drafts do not branch.
class ChanceRounds {
 public:
  /// Throws InputError if the plan has no such rounds.
  ChanceRounds(const Plan& plan, double acceptance);

  std::string name() const;
  /// Adds as many tokens as there are. Where the whole cache is at hand, it takes plain steps.
  void Decode(Sequence& sequence, std::span<const Token> tokens, const std::function<void()>& on_token);

 private:
  /// Returns how many of them it has kept.
  size_t Round(Sequence& sequence, std::span<const Token> tokens);

  double acceptance_;
  std::mt19937 random_{1};
};

}  // namespace kvsift

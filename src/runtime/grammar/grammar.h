#pragma once
#include <optional>
#include <utility>

#include "llama-cpp.h"
#include "runtime/grammar/matcher.h"

struct common_params_sampling;

namespace kvsift {

/// What a reply's next token may be: by a grammar, which may wait for a tool call, and by a budget for reasoning.
class Grammar {
 public:
  /// Either may be absent from the rules. Throws InputError.
  Grammar(const Vocabulary& vocabulary, const common_params_sampling& rules);
  Grammar(const Grammar& other);
  Grammar(Grammar&&) = default;

  /// Each rules candidates out. All below throw InputError if the grammar would take too long.
  void EndReasoningIfDue(llama_token_data_array& candidates) const;
  void Apply(llama_token_data_array& candidates);
  bool Allows(Token token);

  /// Throws Error if the text that opened a tool call cannot go on as one.
  void Accept(Token token);

  /// The time that it and its copies have spent matching, since the last call.
  double TakeSeconds() const { return std::exchange(*seconds_, 0); }

 private:
  /// A model may write of a tool call while it reasons.
  bool IsInForce() const;
  void Match(Token token);

  std::optional<Matcher> matcher_;
  llama_sampler_ptr reasoning_;
  bool is_lazy_;
  std::shared_ptr<double> seconds_ = std::make_shared<double>();
};

}  // namespace kvsift

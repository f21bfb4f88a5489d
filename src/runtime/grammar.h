#pragma once

#include "llama-cpp.h"
#include "runtime/vocabulary.h"

struct common_params_sampling;

namespace kvsift {

/// What a reply's next token may be: by a grammar, which may wait for a tool call, and by a budget for reasoning.
class Grammar {
 public:
  /// Either may be absent from the rules. Throws InputError.
  Grammar(const Vocabulary& vocabulary, const common_params_sampling& rules);
  Grammar(const Grammar& other);
  Grammar(Grammar&&) = default;

  /// Each rules candidates out.
  void EndReasoningIfDue(llama_token_data_array& candidates) const;
  void Apply(llama_token_data_array& candidates) const;
  bool Allows(Token token) const;

  /// Throws Error if the text that opened a tool call cannot go on as one.
  void Accept(Token token);

 private:
  /// A model may write of a tool call while it reasons.
  bool IsInForce() const;

  llama_sampler_ptr grammar_;
  llama_sampler_ptr reasoning_;
  bool is_lazy_;
};

}  // namespace kvsift

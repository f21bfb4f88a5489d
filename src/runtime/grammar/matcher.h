#pragma once
#include <memory>
#include <string>
#include <vector>

#include "llama.h"
#include "runtime/grammar/automaton.h"

namespace kvsift {

/// What starts a grammar that waits for a tool call.
struct Triggers {
  std::vector<Token> tokens;
  std::vector<llama_grammar_trigger_pattern> patterns;
};

/// Follows a reply through a grammar, token by token. Copies share what they have learnt of it, so use them from one
/// thread. Each call throws InputError if it would take too long.
class Matcher {
 public:
  /// With no `triggers`, it is in force from the start.
  Matcher(const Vocabulary& vocabulary, GrammarRules rules, std::shared_ptr<const Triggers> triggers = nullptr);

  /// Rules candidates out.
  void Apply(llama_token_data_array& candidates);
  /// False if the grammar does not allow the token; it then allows nothing more.
  [[nodiscard]] bool Accept(Token token);

 private:
  struct Written {
    Token token;
    size_t end;  // In `before_trigger_`.
  };

  void Prepare();
  bool Allows(Token token, bool may_end);
  Automaton::State After(std::span<const uint32_t> characters);
  bool Take(Token token, const std::string& bytes);
  bool AwaitTrigger(Token token, const std::string& bytes);

  const Vocabulary* vocabulary_;
  std::shared_ptr<Automaton> automaton_;
  Automaton::State state_;
  llama_partial_utf8 begun_{};                // A character that the last token ended within.
  std::shared_ptr<const Triggers> triggers_;  // Null once it is in force.
  std::string before_trigger_;
  std::vector<Written> written_;
};

}  // namespace kvsift

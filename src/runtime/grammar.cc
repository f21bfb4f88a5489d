#include "runtime/grammar.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "base/strings.h"
#include "common.h"
#include "kvsift/bytes.h"
#include "kvsift/error.h"
#include "reasoning-budget.h"

namespace kvsift {
namespace {

constexpr size_t kMaxGrammarBytes = size_t{256} << 10;
/// An agent's tools come to more than anyone writes by hand.
constexpr size_t kMaxToolGrammarBytes = size_t{4} << 20;
constexpr size_t kMaxGrammarDepth = 64;

/// llama.cpp parses a grammar by recursion, with no limit of its own.
void RequireShallow(std::string_view grammar, size_t most_bytes) {
  if (grammar.size() > most_bytes) {
    throw InputError(Cat("a grammar may have at most ", FormatBytes(most_bytes), "."));
  }
  size_t depth = 0;
  char closer = 0;  // Of the literal, class or comment that is open.
  for (size_t at = 0; at < grammar.size(); ++at) {
    const char letter = grammar[at];
    if (closer != 0) {
      if (letter == '\\' && closer != '\n') ++at;
      if (letter == closer || (closer == '\n' && letter == '\r')) closer = 0;
    } else if (const size_t kind = std::string_view("\"[#").find(letter); kind != std::string_view::npos) {
      closer = "\"]\n"[kind];
    } else if (letter == ')' && depth > 0) {
      --depth;
    } else if (letter == '(' && ++depth > kMaxGrammarDepth) {
      throw InputError(Cat("a grammar may nest at most ", kMaxGrammarDepth, " parentheses."));
    }
  }
}

llama_sampler* Compile(const Vocabulary& vocabulary, const common_params_sampling& rules, bool is_lazy) {
  const std::string& text = rules.grammar.grammar;
  RequireShallow(text, rules.grammar.type == COMMON_GRAMMAR_TYPE_USER ? kMaxGrammarBytes : kMaxToolGrammarBytes);
  if (!is_lazy) return llama_sampler_init_grammar(&vocabulary.get(), text.c_str(), "root");
  std::vector<Token> tokens;
  std::vector<std::string> patterns;
  for (const auto& [type, value, token] : rules.grammar_triggers) {
    if (type == COMMON_GRAMMAR_TRIGGER_TYPE_TOKEN) tokens.push_back(token);
    if (type == COMMON_GRAMMAR_TRIGGER_TYPE_WORD) patterns.push_back(regex_escape(value));
    if (type == COMMON_GRAMMAR_TRIGGER_TYPE_PATTERN) patterns.push_back(value);
    if (type == COMMON_GRAMMAR_TRIGGER_TYPE_PATTERN_FULL) patterns.push_back(Cat("^(?:", value, ")$"));
  }
  std::vector<const char*> pointers(patterns.size());
  std::ranges::transform(patterns, pointers.begin(), &std::string::c_str);
  return llama_sampler_init_grammar_lazy_patterns(&vocabulary.get(), text.c_str(), "root", pointers.data(),
                                                  pointers.size(), tokens.data(), tokens.size());
}

/// The tokens of the reply that the prompt ends with. Some tokenisers put a space before them.
std::vector<Token> OpeningTokens(const Vocabulary& vocabulary, const std::string& opening) {
  if (opening.empty()) return {};
  std::vector<Token> tokens = vocabulary.WithControl(opening);
  if (!tokens.empty() && Trim(vocabulary.Spelling(tokens[0])).empty() && !Trim(opening.substr(0, 1)).empty())
    tokens.erase(tokens.begin());
  return tokens;
}

}  // namespace

Grammar::Grammar(const Vocabulary& vocabulary, const common_params_sampling& rules)
    : is_lazy_(rules.grammar_lazy && rules.grammar.type != COMMON_GRAMMAR_TYPE_USER) {
  const std::vector<Token> opening = OpeningTokens(vocabulary, rules.generation_prompt);
  if (!rules.grammar.empty()) {
    grammar_.reset(Compile(vocabulary, rules, is_lazy_));
    if (!grammar_)
      throw InputError("the grammar is not valid GBNF with a rule named root, or a rule starts with itself.");
    // A template's grammar starts where the template opens the reply.
    if (!is_lazy_ && common_grammar_needs_prefill(rules.grammar)) {
      for (const Token token : opening) {
        if (!Allows(token))
          throw InputError("the chat template opens its reply in a way that its own grammar forbids.");
        Accept(token);
      }
    }
  }
  const int32_t budget = rules.reasoning_budget_tokens;
  if (rules.reasoning_budget_start.empty() || rules.reasoning_budget_end.empty() || (budget < 0 && !is_lazy_)) return;
  reasoning_.reset(common_reasoning_budget_init(&vocabulary.get(), {rules.reasoning_budget_start},
                                                rules.reasoning_budget_end, rules.reasoning_budget_end.front(),
                                                budget < 0 ? std::numeric_limits<int32_t>::max() : budget));
  for (const Token token : opening) llama_sampler_accept(reasoning_.get(), token);
}

Grammar::Grammar(const Grammar& other)
    : grammar_(llama_sampler_clone(other.grammar_.get())),
      reasoning_(llama_sampler_clone(other.reasoning_.get())),
      is_lazy_(other.is_lazy_) {}

bool Grammar::IsInForce() const {
  if (!grammar_ || !is_lazy_ || !reasoning_) return grammar_ != nullptr;
  const common_reasoning_budget_state state = common_reasoning_budget_get_state(reasoning_.get());
  return state == REASONING_BUDGET_IDLE || state == REASONING_BUDGET_DONE;
}

void Grammar::EndReasoningIfDue(llama_token_data_array& candidates) const {
  if (reasoning_) llama_sampler_apply(reasoning_.get(), &candidates);
}

void Grammar::Apply(llama_token_data_array& candidates) const {
  if (IsInForce()) llama_sampler_apply(grammar_.get(), &candidates);
}

bool Grammar::Allows(Token token) const {
  llama_token_data candidate{token, 0, 0};
  llama_token_data_array candidates{&candidate, 1, -1, false};
  Apply(candidates);
  return std::isfinite(candidate.logit);
}

void Grammar::Accept(Token token) {
  const bool was_in_force = IsInForce();
  if (reasoning_) llama_sampler_accept(reasoning_.get(), token);
  try {
    if (was_in_force) return llama_sampler_accept(grammar_.get(), token);
    // What ended the reasoning may also open a call.
    const llama_tokens* ending = IsInForce() ? common_reasoning_budget_get_end_match(reasoning_.get()) : nullptr;
    for (size_t i = 0; ending != nullptr && i < ending->size(); ++i) llama_sampler_accept(grammar_.get(), (*ending)[i]);
  } catch (const std::runtime_error&) {
    throw Error("the model began a tool call that is not in its template's format.");
  }
}

}  // namespace kvsift

#include "runtime/grammar/grammar.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "base/stopwatch.h"
#include "base/strings.h"
#include "common.h"
#include "kvsift/error.h"
#include "reasoning-budget.h"

namespace kvsift {
namespace {

constexpr size_t kMaxGrammarBytes = size_t{256} << 10;
/// An agent's tools come to more than anyone writes by hand.
constexpr size_t kMaxToolGrammarBytes = size_t{4} << 20;

std::shared_ptr<const Triggers> TriggersOf(const common_params_sampling& rules) {
  auto triggers = std::make_shared<Triggers>();
  const auto add = [&](const std::string& pattern) { triggers->patterns.push_back({pattern, std::regex(pattern)}); };
  for (const auto& [type, value, token] : rules.grammar_triggers) {
    if (type == COMMON_GRAMMAR_TRIGGER_TYPE_TOKEN) triggers->tokens.push_back(token);
    if (type == COMMON_GRAMMAR_TRIGGER_TYPE_WORD) add(regex_escape(value));
    if (type == COMMON_GRAMMAR_TRIGGER_TYPE_PATTERN) add(value);
    if (type == COMMON_GRAMMAR_TRIGGER_TYPE_PATTERN_FULL) add(Cat("^(?:", value, ")$"));
  }
  return triggers;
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
    const size_t most = rules.grammar.type == COMMON_GRAMMAR_TYPE_USER ? kMaxGrammarBytes : kMaxToolGrammarBytes;
    matcher_.emplace(vocabulary, ParseGbnf(vocabulary, rules.grammar.grammar, most),
                     is_lazy_ ? TriggersOf(rules) : nullptr);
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
    : matcher_(other.matcher_),
      reasoning_(llama_sampler_clone(other.reasoning_.get())),
      is_lazy_(other.is_lazy_),
      seconds_(other.seconds_) {}

bool Grammar::IsInForce() const {
  if (!matcher_ || !is_lazy_ || !reasoning_) return matcher_.has_value();
  const common_reasoning_budget_state state = common_reasoning_budget_get_state(reasoning_.get());
  return state == REASONING_BUDGET_IDLE || state == REASONING_BUDGET_DONE;
}

void Grammar::EndReasoningIfDue(llama_token_data_array& candidates) const {
  if (reasoning_) llama_sampler_apply(reasoning_.get(), &candidates);
}

void Grammar::Apply(llama_token_data_array& candidates) {
  if (!matcher_ || !IsInForce()) return;
  const Stopwatch watch;
  matcher_->Apply(candidates);
  *seconds_ += watch.seconds();
}

bool Grammar::Allows(Token token) {
  llama_token_data candidate{token, 0, 0};
  llama_token_data_array candidates{&candidate, 1, -1, false};
  Apply(candidates);
  return std::isfinite(candidate.logit);
}

void Grammar::Match(Token token) {
  const Stopwatch watch;
  if (matcher_ && !matcher_->Accept(token))
    throw Error("the model began a tool call that is not in its template's format.");
  *seconds_ += watch.seconds();
}

void Grammar::Accept(Token token) {
  const bool was_in_force = IsInForce();
  if (reasoning_) llama_sampler_accept(reasoning_.get(), token);
  if (was_in_force) return Match(token);
  // What ended the reasoning may also open a call.
  const llama_tokens* ending = IsInForce() ? common_reasoning_budget_get_end_match(reasoning_.get()) : nullptr;
  for (size_t i = 0; ending != nullptr && i < ending->size(); ++i) Match((*ending)[i]);
}

}  // namespace kvsift

#include "runtime/sampler.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>
#include <vector>

#include "base/strings.h"
#include "grammar/schema_grammar.h"
#include "kvsift/bytes.h"
#include "kvsift/error.h"
#include "llama-cpp.h"

namespace kvsift {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr size_t kMaxGrammarBytes = size_t{256} << 10;
constexpr size_t kMaxGrammarDepth = 64;

void RequireWithin(std::string_view flag, double value, double min, double max) {
  if (value >= min && value <= max) return;
  throw InputError(Cat(flag, " must be from ", min, " to ", max, ", got ", value, "."));
}

bool IsPossible(const llama_token_data& candidate) { return candidate.logit > -kInfinity; }

/// llama.cpp parses a grammar by recursion, with no limit of its own.
void RequireShallow(std::string_view grammar) {
  if (grammar.size() > kMaxGrammarBytes) {
    throw InputError(Cat("a grammar may have at most ", FormatBytes(kMaxGrammarBytes), "."));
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

llama_sampler* Penalties(const Sampling& sampling, std::span<const Token> history, size_t context) {
  const size_t longest = std::min(context, history.size() + std::min(context, sampling.max_tokens.value_or(context)));
  const size_t window = sampling.repeat_last_n < 0 ? longest : std::min<size_t>(sampling.repeat_last_n, longest);
  llama_sampler* penalties = llama_sampler_init_penalties(static_cast<int32_t>(window), sampling.repeat_penalty,
                                                          sampling.frequency_penalty, sampling.presence_penalty);
  for (const Token token : history.last(std::min(window, history.size()))) {
    if (!ImageParts::IsPatch(token)) llama_sampler_accept(penalties, token);
  }
  return penalties;
}

}  // namespace

void Sampling::Validate() const {
  RequireWithin("--temp", temperature, -1000, 1000);
  RequireWithin("--top-p", top_p, 0, 1);
  RequireWithin("--min-p", min_p, 0, 1);
  RequireWithin("--typical", typical_p, 0, 1);
  RequireWithin("--repeat-penalty", repeat_penalty, 0.001, 1000);
  RequireWithin("--presence-penalty", presence_penalty, -1000, 1000);
  RequireWithin("--frequency-penalty", frequency_penalty, -1000, 1000);
  RequireWithin("--repeat-last-n", repeat_last_n, -1, std::numeric_limits<int32_t>::max());
  for (const auto& [token, bias] : logit_bias) {
    if (bias != -kInfinity) RequireWithin("a logit_bias", bias, -1e6, 1e6);
  }
  if (!grammar.empty() && !json_schema.empty()) throw InputError("give a grammar or a JSON schema, not both.");
  if (ignore_eos && !(grammar + json_schema).empty()) {
    throw InputError("--ignore-eos cannot be used with --grammar or a JSON schema, which must end.");
  }
}

struct Sampler::Chain {
  const Vocabulary& vocabulary;
  llama_sampler_ptr samplers{llama_sampler_chain_init({.no_perf = true})};
  llama_sampler_ptr grammar = nullptr;
  std::vector<llama_token_data> candidates = {};
  std::vector<std::pair<Token, float>> biases = {};

  void Add(llama_sampler* sampler) const { llama_sampler_chain_add(samplers.get(), sampler); }

  Token Draw(std::span<const float> logits, bool obeys_grammar) {
    candidates.resize(logits.size());
    for (size_t id = 0; id < logits.size(); ++id) candidates[id] = {static_cast<Token>(id), logits[id], 0};
    for (const auto& [token, bias] : biases) candidates[token].logit += bias;
    llama_token_data_array array{candidates.data(), candidates.size(), -1, false};
    if (obeys_grammar) llama_sampler_apply(grammar.get(), &array);
    if (std::ranges::none_of(candidates, IsPossible)) throw InputError("the grammar and logit_bias leave no token.");
    llama_sampler_apply(samplers.get(), &array);
    return array.data[array.selected].id;
  }

  bool Allows(Token token) const {
    llama_token_data candidate{token, 0, 0};
    llama_token_data_array array{&candidate, 1, -1, false};
    llama_sampler_apply(grammar.get(), &array);
    return IsPossible(candidate);
  }
};

Sampler::Sampler(const Engine& engine, const Sampling& sampling, std::span<const Token> history)
    : chain_(std::make_unique<Chain>(Chain{engine.vocabulary()})) {
  sampling.Validate();
  const Vocabulary& vocabulary = engine.vocabulary();
  if (!sampling.grammar.empty()) Constrain(sampling.grammar);
  if (!sampling.json_schema.empty()) {
    SchemaGrammar grammar;
    const std::string root = grammar.Add(sampling.json_schema);
    Constrain(grammar.Finish(root));
  }
  for (const auto& [token, bias] : sampling.logit_bias) vocabulary.RequireValid({&token, 1});
  chain_->biases = sampling.logit_bias;
  for (Token token = 0; sampling.ignore_eos && std::cmp_less(token, vocabulary.size()); ++token) {
    if (vocabulary.EndsGeneration(token)) chain_->biases.emplace_back(token, -kInfinity);
  }
  chain_->Add(Penalties(sampling, history, engine.info().context));
  // A smaller temperature would overflow the logits that it divides.
  if (sampling.temperature < 1e-6F) {
    chain_->Add(llama_sampler_init_greedy());
    return;
  }
  chain_->Add(llama_sampler_init_top_k(sampling.top_k));
  chain_->Add(llama_sampler_init_typical(sampling.typical_p, 1));
  chain_->Add(llama_sampler_init_top_p(sampling.top_p, 1));
  chain_->Add(llama_sampler_init_min_p(sampling.min_p, 1));
  chain_->Add(llama_sampler_init_temp(sampling.temperature));
  chain_->Add(llama_sampler_init_dist(sampling.seed.value_or(LLAMA_DEFAULT_SEED)));
}

Sampler::~Sampler() = default;

void Sampler::Constrain(const std::string& grammar) {
  RequireShallow(grammar);
  chain_->grammar.reset(llama_sampler_init_grammar(&chain_->vocabulary.get(), grammar.c_str(), "root"));
  if (!chain_->grammar)
    throw InputError("the grammar is not valid GBNF with a rule named root, or a rule starts with itself.");
}

Token Sampler::Next(std::span<const float> logits) {
  // Trying a grammar on every token takes longer than a forward pass, so the first draw goes without, as in llama.cpp.
  Token token = chain_->Draw(logits, false);
  if (chain_->grammar) {
    if (!chain_->Allows(token)) token = chain_->Draw(logits, true);
    llama_sampler_accept(chain_->grammar.get(), token);
  }
  llama_sampler_accept(chain_->samplers.get(), token);
  return token;
}

}  // namespace kvsift

#include "runtime/sampler.h"

#include <algorithm>
#include <limits>
#include <utility>
#include <vector>

#include "base/strings.h"
#include "kvsift/error.h"
#include "kvsift/text.h"
#include "runtime/grammar/grammar.h"
#include "runtime/grammar/schema.h"
#include "runtime/keyed_draw.h"
#include "runtime/templates/reply_format.h"
#include "sampling.h"

namespace kvsift {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr size_t kMostNamed = 64;
constexpr ptrdiff_t kMostContenders = 64;

void RequireWithin(std::string_view flag, double value, double min, double max) {
  if (value >= min && value <= max) return;
  throw InputError(Cat(flag, " must be from ", min, " to ", max, ", got ", value, "."));
}

bool IsPossible(const llama_token_data& candidate) { return candidate.logit > -kInfinity; }

std::vector<common_sampler_type> SamplersNamed(const std::vector<std::string>& names) {
  std::vector<common_sampler_type> types = common_sampler_types_from_names(names);
  return types.empty() && names.size() == 1 ? common_sampler_types_from_chars(names[0]) : types;
}

common_params_sampling ChainFor(const Sampling& sampling, size_t history, size_t context) {
  common_params_sampling chain;
  const size_t longest = std::min(context, history + std::min(context, sampling.max_tokens.value_or(context)));
  const auto within_text = [&](int32_t last) {
    return static_cast<int32_t>(last < 0 ? longest : std::min<size_t>(last, longest));
  };
  chain.penalty_last_n = within_text(sampling.repeat_last_n);
  chain.dry_penalty_last_n = sampling.dry_multiplier != 0 ? within_text(sampling.dry_penalty_last_n) : 0;
  chain.dry_multiplier = sampling.dry_multiplier;
  chain.dry_base = sampling.dry_base;
  chain.dry_allowed_length = sampling.dry_allowed_length;
  chain.dry_sequence_breakers = sampling.dry_sequence_breakers;
  chain.xtc_probability = sampling.xtc_probability;
  chain.xtc_threshold = sampling.xtc_threshold;
  chain.top_n_sigma = sampling.top_n_sigma;
  chain.dynatemp_range = sampling.dynatemp_range;
  chain.dynatemp_exponent = sampling.dynatemp_exponent;
  chain.mirostat = sampling.mirostat;
  chain.mirostat_tau = sampling.mirostat_tau;
  chain.mirostat_eta = sampling.mirostat_eta;
  chain.adaptive_target = sampling.adaptive_target;
  chain.adaptive_decay = sampling.adaptive_decay;
  chain.penalty_repeat = sampling.repeat_penalty;
  chain.penalty_freq = sampling.frequency_penalty;
  chain.penalty_present = sampling.presence_penalty;
  chain.top_k = sampling.top_k;
  chain.typ_p = sampling.typical_p;
  chain.top_p = sampling.top_p;
  chain.min_p = sampling.min_p;
  chain.min_keep = std::max(sampling.min_keep, 1);
  chain.seed = sampling.seed.value_or(LLAMA_DEFAULT_SEED);
  chain.no_perf = true;
  // A smaller temperature would overflow the logits that it divides.
  chain.temp = sampling.temperature < 1e-6F ? 0 : sampling.temperature;
  if (sampling.samplers) {
    chain.samplers = SamplersNamed(*sampling.samplers);
  } else if (chain.temp == 0 && chain.dynatemp_range == 0 && chain.xtc_probability == 0) {
    chain.samplers = {COMMON_SAMPLER_TYPE_PENALTIES, COMMON_SAMPLER_TYPE_DRY, COMMON_SAMPLER_TYPE_TEMPERATURE};
  }
  return chain;
}

std::vector<std::pair<Token, float>> BiasesOf(const Sampling& sampling, const Vocabulary& vocabulary) {
  std::vector<std::pair<Token, float>> biases = sampling.logit_bias;
  for (const auto& [token, bias] : biases) vocabulary.RequireValid({&token, 1});
  for (Token token = 0; sampling.ignore_eos && std::cmp_less(token, vocabulary.size()); ++token) {
    if (vocabulary.EndsGeneration(token)) biases.emplace_back(token, -kInfinity);
  }
  int32_t count = 0;
  const Token* suppressed = llama_vocab_get_suppress_tokens(&vocabulary.get(), &count);
  for (const Token token : std::span(suppressed, count)) biases.emplace_back(token, -kInfinity);
  return biases;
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
  RequireWithin("--dry-multiplier", dry_multiplier, 0, 1000);
  RequireWithin("--dry-base", dry_base, 1, 1000);
  RequireWithin("--dry-allowed-length", dry_allowed_length, 0, std::numeric_limits<int32_t>::max());
  RequireWithin("--dry-penalty-last-n", dry_penalty_last_n, -1, std::numeric_limits<int32_t>::max());
  RequireWithin("the number of DRY's sequence breakers", static_cast<double>(dry_sequence_breakers.size()), 0,
                kMostNamed);
  RequireWithin("--xtc-probability", xtc_probability, 0, 1);
  RequireWithin("--xtc-threshold", xtc_threshold, 0, 1);
  RequireWithin("--top-n-sigma", top_n_sigma, -1000, 1000);
  RequireWithin("--dynatemp-range", dynatemp_range, -1000, 1000);
  RequireWithin("--dynatemp-exp", dynatemp_exponent, 0, 10);
  RequireWithin("--mirostat", mirostat, 0, 2);
  RequireWithin("--mirostat-ent", mirostat_tau, 0, 100);
  RequireWithin("--mirostat-lr", mirostat_eta, 0, 100);
  RequireWithin("--adaptive-target", adaptive_target, -1000, 1);
  RequireWithin("--adaptive-decay", adaptive_decay, 0, 0.99F);
  RequireWithin("min_keep", min_keep, 0, std::numeric_limits<int32_t>::max());
  if (lookup_match == 0) throw InputError("a lookup must match at least 1 token.");
  if (samplers && (samplers->size() > kMostNamed || SamplersNamed(*samplers).size() > kMostNamed))
    throw InputError(Cat("at most ", kMostNamed, " samplers can be named."));
  for (const auto& [token, bias] : logit_bias) {
    if (bias != -kInfinity) RequireWithin("a logit_bias", bias, -1e6, 1e6);
  }
  if (!grammar.empty() && !json_schema.empty()) throw InputError("give a grammar or a JSON schema, not both.");
  if (!json_schema.empty()) RequireJson(json_schema, "the JSON schema", kMaxSchemaDepth);
  if (ignore_eos && !(grammar + json_schema).empty()) {
    throw InputError("--ignore-eos cannot be used with --grammar or a JSON schema, which must end.");
  }
}

// llama.cpp's own way to run the chain and the grammar together takes its logits from a context.
struct Sampler::Chain {
  common_sampler_ptr samplers;
  Grammar grammar;
  std::vector<std::pair<Token, float>> biases;
  DrawKey key;
  std::span<const llama_token_data> left = {};

  Token Draw(std::span<const float> logits, bool obeys_grammar) {
    // It is as large as a small cache, so samplers share it.
    thread_local std::vector<llama_token_data> candidates;
    candidates.resize(logits.size());
    for (size_t id = 0; id < logits.size(); ++id) candidates[id] = {static_cast<Token>(id), logits[id], 0};
    for (const auto& [token, bias] : biases) candidates[token].logit += bias;
    llama_token_data_array array{candidates.data(), candidates.size(), -1, false};
    grammar.EndReasoningIfDue(array);
    if (obeys_grammar) grammar.Apply(array);
    if (std::ranges::none_of(candidates, IsPossible)) throw InputError("the grammar and logit_bias leave no token.");
    key.attempt = obeys_grammar ? 1 : 0;
    const Token token = DrawFrom(array, common_sampler_get(samplers.get()));
    left = {array.data, array.size};
    return token;
  }

  Token DrawFrom(llama_token_data_array& array, llama_sampler* chain) const {
    llama_sampler_apply(chain, &array);
    // Mirostat and adaptive-p learn from their own draws, so those stand.
    const std::string_view last = llama_sampler_name(llama_sampler_chain_get(chain, llama_sampler_chain_n(chain) - 1));
    const int64_t drawn = last.ends_with("dist") ? KeyedDraw({array.data, array.size}, key) : -1;
    return array.data[drawn < 0 ? array.selected : drawn].id;
  }

  // Trying a grammar on every token takes longer than a forward pass, so the first draw goes without, as in llama.cpp.
  Token DrawAllowed(std::span<const float> logits) {
    const Token token = Draw(logits, false);
    return grammar.Allows(token) ? token : Draw(logits, true);
  }

  void Accept(Token token) {
    grammar.Accept(token);
    common_sampler_accept(samplers.get(), token, true);
    ++key.position;
  }

  /// The few that could be drawn in place of `token`, and itself. The likeliest is first.
  std::vector<llama_token_data> Contenders(std::span<const float> logits, Token token) const {
    std::vector<llama_token_data> near;
    const float least = logits[token] - 2 * Sampler::kErrors.back();
    for (size_t id = 0; id < logits.size(); ++id) {
      if (logits[id] > least) near.push_back({static_cast<Token>(id), logits[id], 0});
    }
    for (const auto& [biased, bias] : biases) {
      const auto found = std::ranges::lower_bound(near, biased, {}, &llama_token_data::id);
      if (found != near.end() && found->id == biased) found->logit += bias;
    }
    const auto end = near.begin() + std::min(std::ssize(near), kMostContenders);
    std::ranges::partial_sort(near, end, std::greater(), &llama_token_data::logit);
    near.erase(std::remove_if(end, near.end(), [&](const llama_token_data& one) { return one.id != token; }),
               near.end());
    return near;
  }
};

Sampler::Sampler(const Engine& engine, const Sampling& sampling, std::span<const Token> history,
                 const ReplyFormat* format) {
  sampling.Validate();
  const Vocabulary& vocabulary = engine.vocabulary();
  common_params_sampling rules;
  if (format != nullptr) format->Constrain(rules);
  if (!sampling.grammar.empty()) {
    rules.grammar = {COMMON_GRAMMAR_TYPE_USER, sampling.grammar};
  } else if (!sampling.json_schema.empty() && rules.grammar.empty()) {
    rules.grammar = {COMMON_GRAMMAR_TYPE_USER, GrammarOfSchema(sampling.json_schema, sampling.loosens_schema)};
  }
  common_params_sampling chain = ChainFor(sampling, history.size(), engine.info().context);
  chain_ = std::make_unique<Chain>(Chain{common_sampler_ptr(common_sampler_init(&engine.weights(), chain)),
                                         Grammar(vocabulary, rules),
                                         BiasesOf(sampling, vocabulary),
                                         {}});
  chain_->key = {common_sampler_get_seed(chain_->samplers.get()), static_cast<uint32_t>(history.size()), 0};
  for (const Token token :
       history.last(std::min<size_t>(std::max(chain.penalty_last_n, chain.dry_penalty_last_n), history.size()))) {
    if (!ImageParts::IsPatch(token)) common_sampler_accept(chain_->samplers.get(), token, false);
  }
}

Sampler::Sampler(const Sampler& other)
    : chain_(new Chain{common_sampler_ptr(common_sampler_clone(other.chain_->samplers.get())), other.chain_->grammar,
                       other.chain_->biases, other.chain_->key}) {}

Sampler::Sampler(Sampler&& other) noexcept = default;

Sampler::~Sampler() = default;

std::vector<std::pair<Token, float>> Sampler::Chances() const {
  std::vector<std::pair<Token, float>> chances;
  for (const llama_token_data& candidate : chain_->left) {
    if (candidate.p > 0) chances.emplace_back(candidate.id, candidate.p);
  }
  return chances;
}

double Sampler::TakeGrammarSeconds() const { return chain_->grammar.TakeSeconds(); }

Token Sampler::Next(std::span<const float> logits) {
  const Token token = chain_->DrawAllowed(logits);
  chain_->Accept(token);
  return token;
}

Sampler::Guess Sampler::GuessFrom(std::span<const float> logits) {
  // Some samplers change as they draw.
  const llama_sampler_ptr before(llama_sampler_clone(common_sampler_get(chain_->samplers.get())));
  Guess guess{chain_->DrawAllowed(logits), kErrors.size(), std::nullopt};
  // What a grammar has chosen may lie below any contender.
  if (chain_->key.attempt > 0) return {guess.token, kErrors.size() - 2, std::nullopt};
  const std::vector<llama_token_data> contenders = chain_->Contenders(logits, guess.token);
  for (size_t index = 0; index < kErrors.size() && contenders.size() > 1; ++index) {
    std::vector<llama_token_data> erred = contenders;
    // Lowering the likeliest too lets in those that were just cut off.
    if (erred[0].id != guess.token) erred[0].logit -= kErrors[index] / 2;
    for (llama_token_data& one : erred) one.logit -= one.id == guess.token ? kErrors[index] : 0;
    llama_token_data_array array{erred.data(), erred.size(), -1, false};
    const Token drawn = chain_->DrawFrom(array, llama_sampler_ptr(llama_sampler_clone(before.get())).get());
    if (drawn != guess.token) return {guess.token, index, drawn};
  }
  return guess;
}

bool Sampler::Accept(Token token) {
  if (!chain_->grammar.Allows(token)) return false;
  chain_->Accept(token);
  return true;
}

}  // namespace kvsift

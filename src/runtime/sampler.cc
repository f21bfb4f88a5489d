#include "runtime/sampler.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>
#include <vector>

#include "base/strings.h"
#include "kvsift/error.h"
#include "llama-cpp.h"

namespace kvsift {
namespace {

void RequireWithin(std::string_view flag, double value, double min, double max) {
  if (value >= min && value <= max) return;
  throw InputError(Cat(flag, " must be from ", min, " to ", max, ", got ", value, "."));
}

llama_sampler* BanEnds(const Vocabulary& vocabulary) {
  std::vector<llama_logit_bias> bans;
  for (Token token = 0; std::cmp_less(token, vocabulary.size()); ++token) {
    if (vocabulary.EndsGeneration(token)) bans.push_back({token, -std::numeric_limits<float>::infinity()});
  }
  return llama_sampler_init_logit_bias(static_cast<int32_t>(vocabulary.size()), static_cast<int32_t>(bans.size()),
                                       bans.data());
}

llama_sampler* Penalties(const Sampling& sampling, std::span<const Token> history, size_t context) {
  const size_t longest = std::min(context, history.size() + std::min(context, sampling.max_tokens.value_or(context)));
  const size_t window = sampling.repeat_last_n < 0 ? longest : std::min<size_t>(sampling.repeat_last_n, longest);
  llama_sampler* penalties = llama_sampler_init_penalties(static_cast<int32_t>(window), sampling.repeat_penalty,
                                                          sampling.frequency_penalty, sampling.presence_penalty);
  for (const Token token : history.last(std::min(window, history.size()))) llama_sampler_accept(penalties, token);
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
  if (ignore_eos && !grammar.empty()) throw InputError("--ignore-eos cannot be used with --grammar, which must end.");
}

struct Sampler::Chain {
  llama_sampler_ptr samplers{llama_sampler_chain_init({.no_perf = true})};
  std::vector<llama_token_data> candidates;

  void Add(llama_sampler* sampler) const { llama_sampler_chain_add(samplers.get(), sampler); }
};

Sampler::Sampler(const Engine& engine, const Sampling& sampling, std::span<const Token> history)
    : chain_(std::make_unique<Chain>()) {
  sampling.Validate();
  const Vocabulary& vocabulary = engine.vocabulary();
  if (!sampling.grammar.empty()) {
    llama_sampler* grammar = llama_sampler_init_grammar(&vocabulary.get(), sampling.grammar.c_str(), "root");
    if (grammar == nullptr) throw InputError("--grammar is not valid GBNF with a rule named root.");
    chain_->Add(grammar);
  }
  if (sampling.ignore_eos) chain_->Add(BanEnds(vocabulary));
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

Token Sampler::Next(std::span<const float> logits) {
  std::vector<llama_token_data>& candidates = chain_->candidates;
  candidates.resize(logits.size());
  for (size_t id = 0; id < logits.size(); ++id) candidates[id] = {static_cast<Token>(id), logits[id], 0};
  llama_token_data_array array{candidates.data(), candidates.size(), -1, false};
  llama_sampler_apply(chain_->samplers.get(), &array);
  const Token token = array.data[array.selected].id;
  llama_sampler_accept(chain_->samplers.get(), token);
  return token;
}

}  // namespace kvsift

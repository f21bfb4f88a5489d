#include "runtime/grammar/matcher.h"

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

namespace kvsift {
namespace {

/// llama.cpp ends the list with a zero.
std::span<const uint32_t> CharactersIn(const std::vector<uint32_t>& decoded) {
  return std::span(decoded).first(decoded.size() - 1);
}

bool MayFinish(Automaton& automaton, Automaton::State state, llama_partial_utf8 begun) {
  // The least character that needs a lead byte and this many more.
  constexpr std::array<uint32_t, 4> kLeast = {0, 0x80, 0x800, 0x10000};
  const int bits = 6 * begun.n_remain;
  const uint32_t high = ((begun.value + 1) << bits) - 1;
  const uint32_t low = std::max(begun.value << bits, kLeast.at(begun.n_remain));
  return low <= high && automaton.TakesCharacterIn(state, low, high);
}

}  // namespace

Matcher::Matcher(const Vocabulary& vocabulary, GrammarRules rules, std::shared_ptr<const Triggers> triggers)
    : vocabulary_(&vocabulary),
      automaton_(std::make_shared<Automaton>(std::make_shared<GrammarRules>(std::move(rules)))),
      state_(automaton_->Start()),
      triggers_(std::move(triggers)) {}

void Matcher::Prepare() {
  if (automaton_->is_crowded()) {
    auto fresh = std::make_shared<Automaton>(automaton_->rules());
    state_ = fresh->Import(*automaton_, state_);
    automaton_ = std::move(fresh);
  }
  automaton_->Refuel();
}

Automaton::State Matcher::After(std::span<const uint32_t> characters) {
  Automaton::State state = state_;
  for (size_t i = 0; i < characters.size() && state != Automaton::kDead; ++i)
    state = automaton_->AfterCharacter(state, characters[i]);
  return state;
}

bool Matcher::Allows(Token token, bool may_end) {
  if (vocabulary_->EndsGeneration(token)) return may_end;
  const std::string bytes = vocabulary_->Spelling(token);
  if (bytes.empty() || bytes[0] == '\0') return false;
  const auto [decoded, begun] = llama_grammar_decode_utf8(bytes, begun_);
  if (begun.n_remain < 0) return false;
  if (automaton_->TakesToken(state_, token)) return true;
  if (automaton_->rules()->is_named[token]) return false;
  const Automaton::State state = After(CharactersIn(decoded));
  return begun.n_remain == 0 ? state != Automaton::kDead : MayFinish(*automaton_, state, begun);
}

void Matcher::Apply(llama_token_data_array& candidates) {
  if (triggers_) return;
  Prepare();
  const bool may_end = automaton_->MayEnd(state_);
  for (llama_token_data& candidate : std::span(candidates.data, candidates.size)) {
    if (!Allows(candidate.id, may_end)) candidate.logit = -std::numeric_limits<float>::infinity();
  }
}

bool Matcher::Take(Token token, const std::string& bytes) {
  const auto [decoded, begun] = llama_grammar_decode_utf8(bytes, begun_);
  const std::span<const uint32_t> characters = CharactersIn(decoded);
  Automaton::State as_text = Automaton::kDead;
  if (!automaton_->rules()->is_named[token])
    as_text = characters.empty() ? automaton_->InText(state_) : After(characters);
  state_ = begun.n_remain < 0 ? Automaton::kDead : automaton_->Union(as_text, automaton_->AfterToken(state_, token));
  begun_ = begun;
  return state_ != Automaton::kDead;
}

bool Matcher::AwaitTrigger(Token token, const std::string& bytes) {
  if (std::ranges::count(triggers_->tokens, token) > 0) {
    triggers_ = nullptr;
    return Take(token, bytes);
  }
  written_.push_back({token, (before_trigger_ += bytes).size()});
  size_t start = std::string::npos;
  for (const llama_grammar_trigger_pattern& pattern : triggers_->patterns) {
    if (start == std::string::npos) start = pattern.find(before_trigger_);
  }
  if (start == std::string::npos) return true;
  triggers_ = nullptr;
  const std::string text = std::exchange(before_trigger_, "");
  for (const auto& [earlier, end] : std::exchange(written_, {})) {
    if (end <= start) continue;
    if (!Take(earlier, text.substr(start, end - start))) return false;
    start = end;
  }
  return true;
}

bool Matcher::Accept(Token token) {
  Prepare();
  if (triggers_) return AwaitTrigger(token, vocabulary_->Spelling(token));
  return vocabulary_->EndsGeneration(token) ? automaton_->MayEnd(state_) : Take(token, vocabulary_->Spelling(token));
}

}  // namespace kvsift

#include "runtime/grammar/automaton.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "kvsift/error.h"

namespace kvsift {
namespace {

/// About a tenth of a second.
constexpr size_t kMostWork = 10'000'000;
constexpr size_t kWorkOfLookup = 10;
constexpr size_t kCrowdedBytes = size_t{8} << 20;
constexpr size_t kMostAutomatonBytes = size_t{32} << 20;
constexpr size_t kBytesPerEntry = 56;

bool ContinuesSet(llama_gretype type) { return type == LLAMA_GRETYPE_CHAR_ALT || type == LLAMA_GRETYPE_TOKEN_ALT; }

bool EndsRange(llama_gretype type) {
  return type == LLAMA_GRETYPE_CHAR_RNG_UPPER || type == LLAMA_GRETYPE_TOKEN_RNG_UPPER;
}

}  // namespace

Automaton::Automaton(std::shared_ptr<const GrammarRules> rules) : rules_(std::move(rules)) { Name({}); }

bool Automaton::is_crowded() const { return bytes_ > kCrowdedBytes; }

void Automaton::Spend(size_t work, size_t bytes) {
  work_ += work;
  bytes_ += bytes;
  if (work_ > kMostWork || bytes_ > kMostAutomatonBytes)
    throw InputError(
        "the grammar can read the reply in too many ways at once. Give its alternatives different starts.");
}

uint64_t Automaton::Wanted(Stack stack) const {
  if (stack.at == kNone) return kForNothing;
  const auto [type, value] = rules_->elements[stack.at];
  if (type == LLAMA_GRETYPE_TOKEN || type == LLAMA_GRETYPE_TOKEN_NOT) return kForToken;
  const llama_gretype next = rules_->elements[stack.at + 1].type;
  return type == LLAMA_GRETYPE_CHAR && !ContinuesSet(next) && !EndsRange(next) ? value : kForClass;
}

std::span<const Automaton::Stack> Automaton::Waiting(State state, uint64_t wanted) const {
  return std::ranges::equal_range(*states_[state], wanted, {}, [this](Stack stack) { return Wanted(stack); });
}

bool Automaton::Meets(uint32_t& at, uint32_t low, uint32_t high) {
  const std::vector<llama_grammar_element>& elements = rules_->elements;
  const llama_gretype kind = elements[at].type;
  bool overlaps = kind == LLAMA_GRETYPE_CHAR_ANY;
  do {
    Spend(1);
    const uint32_t first = elements[at++].value;
    const uint32_t last = EndsRange(elements[at].type) ? elements[at++].value : first;
    overlaps = overlaps || (first <= high && low <= last);
  } while (ContinuesSet(elements[at].type));
  return overlaps != (kind == LLAMA_GRETYPE_CHAR_NOT || kind == LLAMA_GRETYPE_TOKEN_NOT);
}

void Automaton::Advance(std::span<const Stack> stacks, uint32_t value, Stacks& advanced) {
  for (Stack stack : stacks) {
    if (Meets(stack.at, value, value)) advanced.push_back(stack);
  }
}

uint32_t Automaton::Push(Stack stack) {
  if (const auto known = lower_ids_.find(stack.id()); known != lower_ids_.end()) return known->second;
  Spend(kWorkOfLookup, kBytesPerEntry);
  lower_.push_back(stack);
  return lower_ids_[stack.id()] = static_cast<uint32_t>(lower_.size() - 1);
}

size_t Automaton::AddAlternatives(uint32_t rule, uint32_t below, Stacks& open) const {
  const uint32_t start = rules_->starts[rule];
  open.push_back({start, below});
  uint32_t at = start;
  for (; rules_->elements[at].type != LLAMA_GRETYPE_END; ++at) {
    if (rules_->elements[at].type == LLAMA_GRETYPE_ALT) open.push_back({at + 1, below});
  }
  return at - start;
}

Automaton::State Automaton::Settle(Stacks open) {
  const std::vector<llama_grammar_element>& elements = rules_->elements;
  Stacks settled;
  std::unordered_set<uint64_t> seen;
  while (!open.empty()) {
    const Stack stack = open.back();
    open.pop_back();
    Spend(kWorkOfLookup);
    if (!seen.insert(stack.id()).second) continue;
    if (rules_->EndsSequence(stack.at)) {
      stack.below == kNone ? settled.push_back({kNone, kNone}) : open.push_back(lower_[stack.below]);
    } else if (elements[stack.at].type != LLAMA_GRETYPE_RULE_REF) {
      settled.push_back(stack);
    } else {
      const uint32_t below = rules_->EndsSequence(stack.at + 1) ? stack.below : Push({stack.at + 1, stack.below});
      Spend(AddAlternatives(elements[stack.at].value, below, open) / 4);
    }
  }
  return Name(std::move(settled));
}

Automaton::State Automaton::Name(Stacks settled) {
  Spend(kWorkOfLookup * settled.size());
  std::ranges::sort(settled, {}, [this](Stack stack) { return std::pair(Wanted(stack), stack); });
  settled.erase(std::ranges::unique(settled).begin(), settled.end());
  if (const auto known = state_ids_.find(settled); known != state_ids_.end()) return known->second;
  Spend(0, 2 * kBytesPerEntry + settled.capacity() * sizeof(Stack));
  const auto added = state_ids_.emplace(std::move(settled), static_cast<State>(states_.size())).first;
  states_.push_back(&added->first);
  return added->second;
}

Automaton::State Automaton::Start() {
  Stacks alternatives;
  AddAlternatives(rules_->root, kNone, alternatives);
  return Settle(std::move(alternatives));
}

Automaton::State Automaton::Import(const Automaton& other, State state) {
  std::vector<bool> is_used(other.lower_.size());
  for (const Stack stack : *other.states_[state]) {
    for (uint32_t id = stack.below; id != kNone && !is_used[id]; id = other.lower_[id].below) is_used[id] = true;
  }
  std::vector<uint32_t> own_ids(is_used.size());
  const auto own = [&](Stack stack) { return Stack{stack.at, stack.below == kNone ? kNone : own_ids[stack.below]}; };
  for (size_t id = 0; id < is_used.size(); ++id) {
    if (is_used[id]) own_ids[id] = Push(own(other.lower_[id]));
  }
  Stacks stacks = *other.states_[state];
  std::ranges::transform(stacks, stacks.begin(), own);
  return Name(std::move(stacks));
}

Automaton::State Automaton::AfterCharacter(State state, uint32_t character) {
  const uint64_t move = uint64_t{state} << 32 | character;
  if (const auto known = moves_.find(move); known != moves_.end()) return known->second;
  Stacks advanced;
  Advance(Waiting(state, character), character, advanced);
  Advance(Waiting(state, kForClass), character, advanced);
  const State next = advanced.empty() ? kDead : Settle(std::move(advanced));
  Spend(kWorkOfLookup, kBytesPerEntry);
  return moves_[move] = next;
}

Automaton::State Automaton::AfterToken(State state, Token token) {
  Stacks advanced;
  Advance(Waiting(state, kForToken), static_cast<uint32_t>(token), advanced);
  return advanced.empty() ? kDead : Settle(std::move(advanced));
}

Automaton::State Automaton::InText(State state) {
  const Stacks& stacks = *states_[state];
  return Name({stacks.data(), Waiting(state, kForToken).data()});
}

Automaton::State Automaton::Union(State one, State other) {
  if (one == kDead || other == kDead) return std::max(one, other);
  Stacks stacks = *states_[one];
  stacks.insert(stacks.end(), states_[other]->begin(), states_[other]->end());
  return Name(std::move(stacks));
}

bool Automaton::TakesToken(State state, Token token) {
  const auto id = static_cast<uint32_t>(token);
  return std::ranges::any_of(Waiting(state, kForToken), [&](Stack stack) { return Meets(stack.at, id, id); });
}

bool Automaton::TakesCharacterIn(State state, uint32_t low, uint32_t high) {
  const Stacks& stacks = *states_[state];
  const auto single = std::ranges::lower_bound(stacks, low, {}, [this](Stack stack) { return Wanted(stack); });
  return (single != stacks.end() && Wanted(*single) <= high) ||
         std::ranges::any_of(Waiting(state, kForClass), [&](Stack stack) { return Meets(stack.at, low, high); });
}

}  // namespace kvsift

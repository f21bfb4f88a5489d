#pragma once
#include <compare>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "runtime/grammar/gbnf.h"

namespace kvsift {

/// The places that a text can have reached in a grammar, found as they are needed and then remembered.
/// llama.cpp's own matcher accepts the same texts, but takes time that can double with each character.
/// Whatever makes a state throws InputError past the limits of work and memory.
class Automaton {
 public:
  using State = uint32_t;
  static constexpr State kDead = 0;

  explicit Automaton(std::shared_ptr<const GrammarRules> rules);

  const std::shared_ptr<const GrammarRules>& rules() const { return rules_; }
  /// The limit on work holds from one call of this to the next.
  void Refuel() { work_ = 0; }
  /// Whether it remembers so much that its user should move to a new one.
  bool is_crowded() const;

  State Start();
  State Import(const Automaton& other, State state);
  State AfterCharacter(State state, uint32_t character);
  /// Through the rules that name tokens.
  State AfterToken(State state, Token token);
  /// The part of it that waits for a character.
  State InText(State state);
  State Union(State one, State other);

  bool MayEnd(State state) const { return !Waiting(state, kForNothing).empty(); }
  bool TakesToken(State state, Token token);
  bool TakesCharacterIn(State state, uint32_t low, uint32_t high);

 private:
  static constexpr uint32_t kNone = UINT32_MAX;
  // What a stack waits for, if not for one character.
  static constexpr uint64_t kForClass = uint64_t{1} << 32;
  static constexpr uint64_t kForToken = kForClass + 1;
  static constexpr uint64_t kForNothing = kForClass + 2;

  /// An element of the rules, and the stack to go on with when its sequence ends. Either may be kNone.
  struct Stack {
    uint32_t at;
    uint32_t below;

    auto operator<=>(const Stack&) const = default;
    uint64_t id() const { return uint64_t{at} << 32 | below; }
  };
  using Stacks = std::vector<Stack>;

  uint64_t Wanted(Stack stack) const;
  std::span<const Stack> Waiting(State state, uint64_t wanted) const;
  /// Whether the set of characters or tokens at `at` allows any of the range. `at` moves past the set.
  bool Meets(uint32_t& at, uint32_t low, uint32_t high);
  void Advance(std::span<const Stack> stacks, uint32_t value, Stacks& advanced);
  uint32_t Push(Stack stack);
  /// Returns the rule's length.
  size_t AddAlternatives(uint32_t rule, uint32_t below, Stacks& open) const;
  /// Goes into rules and out of them, until each stack waits for something.
  State Settle(Stacks open);
  State Name(Stacks settled);
  void Spend(size_t work, size_t bytes = 0);

  std::shared_ptr<const GrammarRules> rules_;
  Stacks lower_;  // What `below` counts in. Each lies on an earlier one.
  std::unordered_map<uint64_t, uint32_t> lower_ids_;
  std::map<Stacks, State> state_ids_;
  std::vector<const Stacks*> states_;  // Each is in the order of Wanted.
  std::unordered_map<uint64_t, State> moves_;
  size_t work_ = 0;
  size_t bytes_ = 0;
};

}  // namespace kvsift

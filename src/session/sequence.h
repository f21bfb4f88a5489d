#pragma once
#include "methods/budgets/gates.h"
#include "session/pins.h"
#include "session/signal_collector.h"

namespace kvsift {

/// How far the Compressor has come with a sequence.
struct CutProgress {
  size_t passes = 0;  // Since the last cut of all the layers at once.
  /// While the layers take turns at being cut: the steps made of this round, and the layers done.
  size_t round_steps = 0;
  size_t round_layers = 0;
  bool has_gathered = false;
};

/// All the state of one text, which a Reader and a Decoder add to. A copy is a fork.
struct Sequence {
  /// With no `pool`, the sequence and its forks have one of their own.
  explicit Sequence(Plan made, std::shared_ptr<PagePool> pool = nullptr);

  CacheStats Stats() const;
  /// Each token as people should see it.
  std::vector<std::string> Pieces() const;
  bool IsFull() const { return cache.context_used() >= plan->context() || cache.tokens_seen() >= kMaxTokens; }

  /// Adds tokens for a forward pass to run.
  PassShare OpenPass(std::span<const Token> tokens, Recording recording);
  /// Protects the template's prefix and whatever else frames a conversation.
  void PinFrame(std::vector<TokenRange> ranges);
  /// Makes this a fork for one answer, and pins the `question` tokens still to come.
  void ReserveForAnswer(size_t question);
  /// The fewest tokens that Rewind can leave: the later ones have had no effect on the earlier.
  size_t RewindLimit() const;
  void Rewind(size_t tokens);

  void Save(SectionWriter& out) const;
  /// Fills an empty sequence that has the saved one's plan. Throws DamagedData or MemoryError, and is then void.
  void Load(const SectionReader& in, SavedText text);

  std::shared_ptr<const Plan> plan;
  TokenCache cache;
  Pins pins;
  SignalCollector collector;
  GateState gates;
  CutProgress cuts;
  std::vector<float> logits;  // After the newest token, or none.
  size_t peak_bytes = 0;      // The most that the cache has held after a pass.
};

}  // namespace kvsift

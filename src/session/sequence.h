#pragma once
#include "methods/budgets/gates.h"
#include "session/exact/draft_pace.h"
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

/// What a forward pass is for. A sequence that recalls chooses its working set in the last before each token drawn.
enum class Purpose : uint8_t { kWithinText, kBeforeAnswer, kStep };

/// All the state of one text, which a Reader and a Decoder add to. A copy is a fork.
struct Sequence {
  /// With no `pool`, the sequence and its forks have one of their own.
  explicit Sequence(Plan made, std::shared_ptr<PagePool> pool = nullptr);

  CacheStats Stats() const;
  /// The most that it has taken, with its replays and buffers. That of Stats is the whole pool's.
  size_t OwnPeakBytes() const;
  /// Whether every token so far has seen all the entries before it.
  bool IsExact() const;
  /// Each token as people should see it.
  std::vector<std::string> Pieces() const;
  bool IsFull() const { return cache.context_used() >= plan->context() || cache.tokens_seen() >= kMaxTokens; }

  /// Adds tokens for a forward pass to run.
  PassShare OpenPass(std::span<const Token> tokens, Recording recording, Purpose purpose = Purpose::kWithinText);
  /// Protects the template's prefix and whatever else frames a conversation.
  void PinFrame(std::vector<TokenRange> ranges);
  /// Makes this a fork for one answer, and pins the `question` tokens still to come.
  void ReserveForAnswer(size_t question);
  /// The fewest tokens that Rewind can leave: the later ones have had no effect on the earlier.
  size_t RewindLimit() const;
  void Rewind(size_t tokens);

  void Save(SectionWriter& out) const;
  /// Fills an empty sequence that has the saved one's plan. It may go on reading the file, which it then calls `name`.
  /// Throws DamagedData or MemoryError, and is then void.
  void Load(const SectionReader& in, SavedText text, const std::string& name);

  std::shared_ptr<const Plan> plan;
  TokenCache cache;
  Pins pins;
  SignalCollector collector;
  GateState gates;
  CutProgress cuts;
  std::vector<float> logits;  // After the newest token, or none.
  size_t peak_bytes = 0;      // The most that the cache has held after a pass.

  // For a plan that spills.
  WorkingSet working_set;
  DraftPace pace;
  size_t allowance = PagePool::kNoLimit;  // Its share of the bytes, beside other sequences that recall.
  size_t lent = 0;                        // The part of its memory that a sparse reading holds.
  size_t guessed = 0;                     // The newest tokens, which have seen only the working set.

  bool has_guessed = false;  // Some token has seen only a working set, or was read sparsely.
};

/// A cache that is all on disk is shown as holding every token, which it does.
void ShowAllIfNone(KeptSets& kept, size_t tokens);

}  // namespace kvsift

#pragma once
#include "cache/drafting/working_set.h"
#include "methods/budgets/gates.h"
#include "session/drafting/draft_pace.h"
#include "session/passes.h"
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

/// All the state of one text, which a Prefiller and a Decoder add to. A copy is a fork.
struct Sequence {
  /// With no `ledger`, the sequence and its forks have one of their own.
  explicit Sequence(Plan made, std::shared_ptr<Ledger> ledger = nullptr);

  CacheStats Stats() const;
  /// The most that it has taken, with its replays and buffers. That of Stats is the whole ledger's.
  size_t OwnPeakBytes() const;
  /// Whether every token so far has seen all the entries before it.
  bool IsExact() const;
  /// Per head: what its method keeps, or else every entry.
  size_t held_entries() const { return cache.shape().has_heads ? cache.heads().mean_entries() : cache.tokens_seen(); }
  /// The tokens whose entries are in memory. A cache that is all on disk is shown as holding every token, which it
  /// does.
  KeptSets Kept() const;
  /// Each token as people should see it.
  std::vector<std::string> Pieces() const;
  bool IsFull() const { return cache.context_used() >= plan->context() || cache.tokens_seen() >= kMaxTokens; }

  /// Runs one pass. Its two halves are Residency::Prepare and Append.
  Passes Pass(std::span<const Token> tokens, Recording recording, Purpose purpose, TokenRole role = TokenRole::kPrompt);
  void Append(std::span<const Token> tokens, Recording recording, TokenRole role);
  void DropWorkingSet();

  /// Protects the template's prefix and whatever else frames a conversation.
  void PinFrame(std::vector<TokenRange> ranges);
  /// Makes this a fork for one answer, and pins the `question` tokens still to come.
  void ReserveForAnswer(size_t question);
  /// The fewest tokens that Rewind can leave: the later ones have had no effect on the earlier.
  size_t RewindLimit() const;
  void Rewind(size_t tokens);
  /// Whether it is exact, but has generated entries that differ from a prompt's.
  bool HasReplyEntries() const { return reply_start < cache.tokens_seen() && IsExact(); }
  /// Keeps what RewindBeforeReply needs, if the memory allows that for so many sequences.
  void MarkReply(size_t sequences);
  /// Goes back to before those entries, or else to the start. Returns false if it could not read on from either.
  bool RewindBeforeReply();

  /// All but the full cache.
  void Save(SectionWriter& out) const;
  /// Fills an empty sequence that has the saved one's plan, as TokenCache::Load does.
  void Load(const SectionReader& in, SavedText text, const std::string& name, std::vector<Extent> extents);

  std::shared_ptr<const Plan> plan;
  TokenCache cache;
  Pins pins;
  SignalCollector collector;
  GateState gates;
  CutProgress cuts;
  std::vector<float> logits;  // After the newest token, or none.
  size_t peak_bytes = 0;      // The most that the cache has held after a pass.

  // For a full cache.
  WorkingSet working_set;
  DraftPace pace{0.16, 0.94};
  DraftPace helper_pace{1.3, 0.65};       // Of a draft model or an MTP head.
  size_t sharers = 1;                     // The sequences in its latest pass.
  std::weak_ptr<const Priority> user;     // While this lives, its segments are not idle.
  size_t allowance = PagePool::kNoLimit;  // Its share of the bytes outside segments, beside other sequences.
  bool streams = false;                   // It makes too few passes for loading its segments to pay.
  size_t unverified_tokens = 0;           // The newest, which have seen only the working set.
  size_t exact_tokens = kMaxTokens;       // The tokens before this one have seen every entry.
  size_t reply_start = kMaxTokens;        // The first token that was generated, where the engine's roles differ.
  std::optional<TokenCache::Bounded> before_reply;
};

}  // namespace kvsift

#pragma once
#include <optional>
#include <string>

#include "kvsift/compression.h"
#include "methods/method.h"
#include "runtime/engine.h"

namespace kvsift {

/// Entries set aside for what precedes the piece in a replay.
inline constexpr size_t kReplayPromptRoom = 48;

/// A replay of only a few tokens would score them far above the rest, so they wait for more.
inline constexpr size_t kLeastReplay = 128;

constexpr size_t LeastReplay(size_t keep) { return std::min(kLeastReplay, keep / 4); }

/// An answer that cannot see this many of its own tokens loses its thread.
inline constexpr size_t kLeastAnswerRoom = 16;

/// The least room for a tail, in entries per head: those that wait for their page to fill, and a round's.
inline constexpr size_t kRoundRoom = 2 * kPageEntries;

/// What a Compat decides, beside the methods' own defaults.
struct Conventions {
  bool holds_pins = true;
  size_t min_tokens = 0;             // A ratio leaves a shorter sequence alone.
  bool evens_out_work = true;        // Cuts come at intervals, and a replay's pieces are made equal.
  bool spreads_cuts = true;          // Over decode steps, and their replays too.
  bool rounds_like_kvpress = false;  // In the first cut of a whole prompt.
  size_t question_gap = 0;           // Positions left out after a question that guided a cut.
};

/// A sequence of `seen` tokens and `held` entries per head reads `tokens` more, and then generates `steps`.
struct Work {
  size_t seen = 0;
  size_t held = 0;
  size_t tokens = 0;
  size_t steps = 0;
  bool is_document = true;  // A ratio applies to the tokens.
};

/// What some Work takes at its height.
struct Peak {
  size_t entries;           // Per head, of the sequence's own.
  size_t least_bytes;       // Entries alone. With less, it cannot succeed.
  size_t least_host_bytes;  // The part of those on the host.
  size_t most_bytes;        // With all that may come on top.
  size_t disk_bytes;        // Above 0, it spills.
};

/// A user's Compression, resolved for one model: defaults filled in, and bytes turned into entries. planner.h makes
/// them, and nothing changes one afterwards.
struct Plan {
  Model model;
  Compression asked;
  std::string name;
  std::string side_files = {};  // A digest of their contents, if the method reads any.
  Method method = {};
  Conventions conventions = {};
  CacheShape shape = {};
  std::optional<double> ratio = {};
  std::optional<size_t> budget = {};
  size_t byte_limit = PagePool::kNoLimit;
  size_t chunk = 0;
  size_t interval = 1;                      // Decode steps between cuts under the budget.
  size_t answer_room = 0;                   // Entries above the budget that a question and its answer may take.
  size_t record_step = 0;                   // The most tokens in a pass whose queries or inputs are digested.
  size_t replay_piece = kKeepAll;           // The most tokens that there is room to replay at once.
  size_t endless_stride = 0;                // Above 0, a full context is no end: room is made once in this many tokens.
  size_t question_tokens = 0;               // Of the question that it was made for.
  std::optional<size_t> answer_start = {};  // In a fork for one answer, the entries per head before that answer.

  // For a method that forgets nothing.
  std::optional<SpillOptions> spill = {};  // Unset: it may not leave memory.
  StreamBuffers buffers = {};
  bool verifies = false;
  bool is_approximate = false;              // Its full cache may get entries that were never verified.
  size_t round_room = 0;                    // Entries above the budget that a round may reach.
  size_t memory = PagePool::kNoLimit;       // What one that recalls may fill, given or found available.
  size_t on_top = 0;                        // The part of that which only devices may take.
  std::optional<double> recall_ratio = {};  // It is no `ratio`, since nothing is cut.
  size_t draft_bytes = 0;                   // For logits, and a hybrid's state once more.
  size_t sampler_bytes = 0;

  Engine& engine() const { return model.engine(); }
  size_t context() const { return model.info().context; }
  bool is_endless() const { return endless_stride > 0; }
  bool recalls() const { return method.recall.has_value(); }
  /// For a sequence and its forks.
  std::shared_ptr<Ledger> MakeLedger() const;
  /// For a benchmark of single steps: its name, and its ratio or its budget.
  std::string NameOfSteps() const;
  /// Whether a text that it has read is all there, and unchanged.
  bool IsLossless() const { return !method.scorer && !method.NarrowsKeys() && !CutsAfterPrompt(); }
  /// Whether entries can be taken from one text to other positions in another.
  bool CanMoveEntries() const {
    return IsLossless() && !is_approximate && !shape.needs_state() && !shape.ropes.empty();
  }
  bool TakesQuestion() const { return method.schedule.question_tokens > 0; }
  /// Whether the method's main work comes after the prompt. A budget cannot wait.
  bool WaitsForDecode() const { return method.schedule.waits_for_decode && !budget; }
  /// A fork that cut while decoding would free nothing, since the document would stay whole beside it.
  bool ReadsPerQuestion() const { return TakesQuestion() || WaitsForDecode(); }
  /// A budget overrides the method's own.
  DecodeRule decode_rule() const { return budget ? DecodeRule::kAppend : method.schedule.decode; }
  bool CutsAfterPrompt() const { return budget || decode_rule() != DecodeRule::kAppend || WaitsForDecode(); }
  /// Whether a cut has the model read the text again.
  bool Rereads(Moment moment = Moment::kPromptEnd) const { return !method.At(moment).needs.replays.empty(); }
  /// Whether replays ride along with decode steps, a few tokens in each pass, so that no step waits for a whole one.
  bool SpreadsReplays() const { return conventions.spreads_cuts && budget && Rereads(Moment::kDecoding); }
  /// Whether the layers take turns at being cut while decoding, for the same reason.
  bool StaggersCuts() const;
  /// Whether a text that was read whole, for several methods, can be compressed as this plan would have.
  bool CanShareReading() const;
  /// Whether every head is cut and renumbered as the text is read, so that the text may outgrow the context.
  bool ExtendsContext() const;
  const char* SizeFlag() const { return asked.kv_memory ? "--kv-memory" : "--budget"; }

  /// Mean entries per head for a sequence of `tokens`. Unset: no cut.
  std::optional<size_t> KeepByRatio(size_t tokens) const;
  std::optional<size_t> KeepAfterReading(size_t tokens) const;
  /// Decode steps between cuts of heads of this size, so that the cuts cost little per token.
  size_t IntervalFor(size_t entries) const;
  /// The same for an answer's fork, where a round must fit between two cuts.
  size_t AnswerInterval(size_t entries) const;
  /// How many of a text's last tokens stand in for the question that a method needs, where there is none.
  size_t StandInTokens(size_t tokens, size_t pinned) const;
  /// The entries per head that no cut can remove.
  size_t ProtectedEntries(size_t pinned) const;
  /// Throws InputError if the budget cannot hold those.
  void RequireRoomFor(size_t pinned) const;

  Peak PeakOf(const Work& work) const;
  Peak PeakOfHeads(const Work& work) const;
  Demand DemandOf(const Work& work) const;
  /// The tokens whose entries take as many bytes as the sliding windows and the recurrent state do.
  size_t StateTokens() const;
  /// Those states cannot go back, so a long text keeps them at each multiple of this. 0 if that would not help.
  size_t StateInterval() const;
  /// The files of a full cache of so many tokens.
  size_t DiskBytes(size_t tokens) const;
  /// The most that a sequence of `tokens` allocates with these mean entries per head. `cuts`: and with what is
  /// gathered.
  size_t BytesFor(size_t entries, size_t tokens, bool cuts) const;
  size_t BytesBesideHeads(size_t entries) const;
  size_t ReplayRingBytes() const;

  /// What a plan that spills takes only in passing: a sampler's candidates; and buffers while the disk is in use, or
  /// else a draft's copied pages.
  size_t BufferBytes() const;
  /// The same for the slots of a full cache that is not on its devices. 0 if they would leave too little memory.
  size_t StagingBytes(size_t tokens) const;
  /// Beside those, what a sequence of `tokens` that recalls takes with these entries per head in memory; and the
  /// inverse.
  size_t HeldBytes(size_t entries, size_t tokens) const;
  size_t EntriesIn(size_t bytes, size_t tokens) const;
  /// The most entries per head that the full cache of such a sequence and its working set have in memory. kKeepAll if
  /// it all fits.
  size_t ResidentEntries(size_t tokens) const;
  /// The most entries per head in a tail, where no working set competes with it.
  size_t OwnEntries() const;
  /// The entries per head that its ratio or its budget leaves in memory, or kKeepAll.
  size_t RecalledEntries(size_t tokens) const;
};

}  // namespace kvsift

#pragma once
#include "kvsift/session.h"
#include "session/passes.h"
#include "session/replay/piece_replay.h"

namespace kvsift {

using Progress = std::function<void(size_t done, size_t total)>;

/// Fills a cache's signal tables, as a plan's method needs them: by digesting the rings, and by replays.
class SignalCollector {
 public:
  /// How many of these tokens one pass can record before a ring loses some that a recorder has yet to see.
  size_t MakeRoomInRings(const Plan& plan, TokenCache& cache, size_t tokens) const;
  void Digest(const Plan& plan, TokenCache& cache, bool before_cut = true) const;
  /// Brings the tables of `needs` up to date for a cut.
  Passes Gather(const Plan& plan, TokenCache& cache, const Needs& needs, const Cut& cut, Progress on_progress);
  /// Frees what was gathered for later cuts. The tokens so far then count as not judged.
  void Forget(TokenCache& cache);
  /// Before a later text of a conversation. Returns the first token that its cut can judge.
  size_t StartTurn(const Plan& plan, TokenCache& cache);
  /// Frees what no later cut needs.
  void EndPrompt(const Plan& plan, TokenCache& cache);
  /// Frees what was gathered for other plans than this.
  static void KeepOnlyFor(const Plan& plan, TokenCache& cache);
  /// The newest tokens stand for no text, so none is to be read again.
  static void PassOverNewest(const Plan& plan, TokenCache& cache);

  /// The work that is due in the coming decode step, if any, `passes` after the last cut. CloseItem follows the pass.
  std::optional<BatchItem> OpenItem(const Plan& plan, TokenCache& cache, size_t passes, size_t most_tokens);
  Passes CloseItem(const Plan& plan, TokenCache& cache);
  /// Gives up such work.
  void Interrupt() { replaying_.reset(); }
  /// The sequence has gone back to this many tokens.
  void Truncate(size_t tokens);

  void Save(SectionWriter& out) const;
  void Load(const SectionReader& in, const Plan& plan, const TokenCache& cache);

  TextFrame frame;
  size_t replay_peak_bytes = 0;

 private:
  /// Its end is moved past any tokens that can no longer be recorded.
  SignalTable& TableOf(const Recorder& recorder, TokenCache& cache) const;
  Passes Finish(const Plan& plan, TokenCache& cache, PieceReplay& replaying, Progress on_progress);
  TokenRange Unreplayed(const Replay& replay, TokenCache& cache) const;

  size_t gathered_from_ = 0;              // No table covers the tokens before this one.
  std::optional<PieceReplay> replaying_;  // Nothing is evicted while it lasts.
};

}  // namespace kvsift

#pragma once
#include "session/sequence.h"

namespace kvsift {

/// Decides when a sequence is cut, runs its method, and applies what that decides. It lasts for one call.
class Compressor {
 public:
  explicit Compressor(Sequence& sequence)
      : sequence_(sequence), cache_(sequence.cache), heads_(sequence.cache.heads()) {}

  /// `keep` is the mean entries per head.
  Passes CutTo(size_t keep, Moment moment);
  /// The same at the end of a document, where a method may add entries of its own.
  Passes CutDocument(size_t keep, Progress on_progress);
  /// Lets the newest tokens choose what stays, and leaves the positions alone. Renumber follows once they have gone.
  Passes CutByProbe(size_t keep) { return Evict(MakeCut(keep, Moment::kChunk), {}, false); }
  void Renumber(Moment moment);

  /// Whether a later cut may want the queries or inputs of the coming decode step.
  bool WatchesSteps() const;
  /// A size may be passed by less than the decode interval until Settle.
  Passes AfterSteps(size_t steps);
  Passes AfterQuestion(size_t tokens);
  Passes Settle();
  /// Makes room in the context of an endless sequence, for one stride of tokens.
  void MakeRoom();

 private:
  /// Longer heads lose their oldest entries, but for those that are pinned.
  void ShortenHeads(size_t most);
  const Plan& plan() const { return *sequence_.plan; }
  Cut MakeCut(size_t keep, Moment moment) const;
  /// Per head, without the layers that a ratio skips.
  size_t MeanScoredEntries(const Method& method) const;
  bool NeedsCut(size_t keep, Moment moment) const;
  Passes Evict(Cut cut, Progress on_progress, bool renumbers);
  /// Returns the number of entries added.
  size_t Restore(const Restoration& restoration);
  bool AwaitsVerdict() const;
  std::optional<size_t> KeepWhileDecoding() const;
  Passes CutNextLayers(size_t keep, size_t interval);
  Passes CountPeriodicPasses(size_t passes, size_t tokens);

  Sequence& sequence_;
  TokenCache& cache_;
  EvictingCache& heads_;
};

}  // namespace kvsift

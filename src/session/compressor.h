#pragma once
#include "session/sequence.h"

namespace kvsift {

/// Decides when a sequence is cut, runs its method, and applies what that decides. It lasts for one call.
class Compressor {
 public:
  explicit Compressor(Sequence& sequence, std::stop_token stop = {})
      : sequence_(sequence), cache_(sequence.cache), stop_(std::move(stop)) {}

  /// `keep` is the mean entries per head.
  void CutTo(size_t keep, Moment moment);
  /// The same at the end of a document, where a method may add entries of its own.
  void CutDocument(size_t keep, const std::function<void(size_t, size_t)>& on_progress);
  /// Lets the newest tokens choose what stays, and leaves the positions alone. Renumber follows once they have gone.
  void CutByProbe(size_t keep) { Evict(MakeCut(keep, Moment::kChunk), {.stop = stop_}); }
  void Renumber(Moment moment);

  /// Whether a later cut may want the queries or inputs of the coming decode step.
  bool WatchesSteps() const;
  /// A size may be passed by less than the decode interval until Settle.
  void AfterSteps(size_t steps);
  void AfterQuestion(size_t tokens);
  void Settle();
  /// Makes room in the context of an endless sequence, for one stride of tokens.
  void MakeRoom();

 private:
  const Plan& plan() const { return *sequence_.plan; }
  Cut MakeCut(size_t keep, Moment moment) const;
  /// Per head, without the layers that a ratio skips.
  size_t MeanScoredEntries(const Method& method) const;
  bool NeedsCut(size_t keep, Moment moment) const;
  bool Evict(const Cut& cut, const Observer& observer);
  /// Returns the number of entries added.
  size_t Restore(const Restoration& restoration);
  bool AwaitsVerdict() const;
  std::optional<size_t> KeepWhileDecoding() const;
  void CutNextLayers(size_t keep, size_t interval);
  void CountPeriodicPasses(size_t passes, size_t tokens);

  Sequence& sequence_;
  TokenCache& cache_;
  std::stop_token stop_;
};

}  // namespace kvsift

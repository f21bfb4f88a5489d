#pragma once
#include "service/checkpoint_cache.h"
#include "service/request_checker.h"

namespace kvsift {

/// Takes one request's prompt from its best checkpoint to its end: decides where it is compressed, and leaves new
/// checkpoints on the way, also where it is interrupted.
class PromptPrefill {
 public:
  PromptPrefill(const CheckedRequest& request, CheckpointCache& checkpoints, CheckpointCache::Match match);

  /// The start of the prompt: as much as the checkpoint has, if that can be opened.
  Sequence Start(Reply& reply) const;
  /// It keeps the counts and times of `reply` up to date, and calls `on_news` at the start and after each pass.
  Passes Read(Sequence& sequence, Reply& reply, const std::function<void()>& on_news);
  /// The newest that it has left, or else the one that it started from.
  const CheckpointCache::Handle& checkpoint() const { return checkpoint_; }
  /// For a checkpoint of the prompt's first tokens.
  CheckpointCache::Label LabelAt(size_t tokens, CheckpointCache::Place place) const;

 private:
  void NoteDivergence(Reply& reply) const;
  /// Reads up to the end of the last run that a checkpoint has elsewhere, and takes those runs from it.
  Passes MoveRuns(Sequence& sequence, Reply& reply, const std::function<void()>& on_news);
  /// Where a checkpoint or a cut may be worth while.
  std::vector<size_t> Stops() const;
  Passes LeaveCheckpoint(Sequence& sequence, size_t tokens, CheckpointCache::Place place);

  const CheckedRequest& request_;
  CheckpointCache& checkpoints_;
  CheckpointCache::Match match_;
  std::string thread_;
  CheckpointCache::Handle checkpoint_ = match_.entry;
  bool has_moved_ = false;
};

}  // namespace kvsift

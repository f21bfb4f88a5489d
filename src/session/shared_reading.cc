// Sequence::ForkAs: one reading of a text serves many methods.
#include <algorithm>

#include "session/sequence.h"

namespace kvsift {

Sequence Sequence::ForkAs(const Policy& policy, const Observer& observer) {
  const Method& method = policy.method;
  const std::optional<size_t> keep = policy.TakesQuestion() ? std::nullopt : policy.KeepAfterReading(tokens_.size());
  Digest(true);
  if (keep) Gather(method, {.keep = *keep}, observer);

  Sequence fork = *this;
  fork.policy_ = policy;
  fork.cache_.DropLogs([&](const std::string& key) {
    return std::ranges::count(method.recorders, key, &Recorder::key) +
               std::ranges::count(method.replays, key, &Replay::key) ==
           0;
  });
  if (!policy.shape.has_notes) fork.cache_.DropNotes();
  if (method.mass_of_last_queries) fork.cache_.ResetNotes();
  if (keep) fork.CutDocument(*keep, observer);
  fork.EndPrompt();
  fork.cache_.ResizeWindows(policy.shape.query_window, policy.shape.input_window);
  return fork;
}

}  // namespace kvsift

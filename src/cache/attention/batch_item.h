#pragma once
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "cache/token_cache.h"

namespace kvsift {

class WorkingSet;

/// One thread of a team that runs the same call.
struct Worker {
  size_t index;
  size_t count;
};

/// The ring of buffers that segments are streamed through. It takes memory only during a pass that needs it.
struct StreamBuffers {
  size_t pages = 1;  // Of one head, in each.
  size_t count = 3;
};

/// Is shown the logits after one of an item's last `1 + drafted` tokens, starting with the first. It returns the next
/// of those to be shown, if any, and must not throw.
using Follower = std::function<std::optional<size_t>(std::span<const float> logits)>;

/// One sequence of a forward pass. Its cache's newest `tokens` have just been appended.
struct BatchItem {
  TokenCache* cache;
  size_t tokens;
  std::vector<float>* logits = nullptr;  // Gets those after the last token, unless null.
  bool attends_to_full = false;          // Rather than to the heads.
  bool is_staged = false;                // A full cache on the host passes through its layers' devices.
  StreamBuffers buffers = {};
  WorkingSet* working_set = nullptr;  // If set, that attention chooses it anew.
  size_t tentative = 0;               // So many of the newest tokens may be taken back afterwards.
  size_t drafted = 0;                 // The last tokens, which are drafts.
  const Follower* follow = nullptr;   // Then `logits` gets the ones that it saw last.
  DraftTree tree = {};                // Of the last `1 + drafted` tokens. Only for a full cache.
  /// Gets the last layer's output for each token whose logits `follow` saw. Only for a model with an MTP head.
  std::vector<float>* hidden = nullptr;
};

}  // namespace kvsift

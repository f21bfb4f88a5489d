#pragma once
#include <functional>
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

/// One sequence of a forward pass. Its cache's newest `tokens` have just been appended.
struct BatchItem {
  TokenCache* cache;
  size_t tokens;
  std::vector<float>* logits = nullptr;  // Gets those after the last token, unless null.
  bool attends_to_full = false;          // Rather than to the heads.
  StreamBuffers buffers = {};
  WorkingSet* working_set = nullptr;  // If set, that attention chooses it anew.
  size_t tentative = 0;               // So many of the newest tokens may be taken back afterwards.
  size_t drafted = 0;                 // The last tokens, which are drafts.
  /// Is shown the logits before each of those in turn, until it returns false; `logits` then gets the ones that it
  /// saw last. It must not throw.
  const std::function<bool(std::span<const float>)>* accepts = nullptr;
};

}  // namespace kvsift

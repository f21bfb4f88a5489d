#pragma once
#include "service/checkpoint_cache.h"
#include "service/request_checker.h"

namespace kvsift {

/// The start of a request's prompt, from the best checkpoint if that can be opened. Sets `reply.cached_tokens`.
Sequence StartPrompt(const CheckedRequest& request, const CheckpointCache::Match& match, CheckpointCache& checkpoints,
                     Reply& reply);

/// Reads the rest into that sequence: decides where it is compressed, and leaves new checkpoints.
/// It keeps the counts and times of `reply` up to date, and calls `on_news` at the start and after each pass.
void ReadPrompt(const CheckedRequest& request, size_t shared_tokens, CheckpointCache& checkpoints, Sequence& sequence,
                Reply& reply, const std::stop_token& stop, const std::function<void(bool has_read)>& on_news);

}  // namespace kvsift

#pragma once
#include "service/checkpoint_cache.h"
#include "service/request_checker.h"

namespace kvsift {

/// Reads a request's prompt from the best checkpoint on: decides where it is compressed, and leaves new checkpoints.
/// It keeps the counts and times of `reply` up to date, and calls `on_news` at the start and after each pass.
Sequence ReadPrompt(const CheckedRequest& request, const CheckpointCache::Match& match, CheckpointCache& checkpoints,
                    Reply& reply, const std::stop_token& stop, const std::function<void(bool has_read)>& on_news);

}  // namespace kvsift

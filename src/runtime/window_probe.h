#pragma once
#include <cstddef>
#include <optional>
#include <vector>

#include "llama.h"
#include "runtime/thread_team.h"

namespace kvsift {

/// Each attention layer's window, or 0 where it sees all. llama.cpp tells neither which layers slide nor how, so this
/// reads their masks in a pass that computes nothing else. Unset if a mask is neither causal nor a sliding window.
std::optional<std::vector<size_t>> ProbeWindows(llama_model& model, const ThreadTeam& team);

}  // namespace kvsift

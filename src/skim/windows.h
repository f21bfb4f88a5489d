#pragma once
#include <cstdint>
#include <span>
#include <vector>

#include "cache/shape.h"

namespace kvsift {

/// Groups passages into windows of at most `most` tokens, and unless there is just one, at least a third of that.
/// `starts` has each passage's first token, and then the end. No passage may be longer than a quarter of `most`.
/// A range is cut before the passage of the highest rank, so a cut depends only on the text near it.
std::vector<SlotRange> CutIntoWindows(std::span<const size_t> starts, std::span<const uint64_t> ranks, size_t most);

}  // namespace kvsift

#pragma once
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <vector>

#include "cache/shape.h"

namespace kvsift {

/// In place of a count: the method's own rule decides.
inline constexpr size_t kKeepAll = std::numeric_limits<size_t>::max();

enum class Moment : uint8_t { kChunk, kPromptEnd, kDecoding };

/// What the session asks of one compression.
struct Cut {
  size_t keep = kKeepAll;          // Mean entries per head.
  std::vector<TokenRange> pinned;  // Protected beside what the method protects.
  std::optional<double> ratio;     // The user's, if any.
  bool bounds_memory = false;      // The count is a promise, so it holds for skipped layers too.
  Moment moment = Moment::kPromptEnd;
  /// The ratio again, where kvpress's own rounding is wanted and can apply: to the first cut of a whole prompt.
  std::optional<double> kvpress_ratio = {};
  size_t passes = 0;       // Forward passes of decoding since the last cut.
  size_t restored = 0;     // Entries that the method has just added to every head.
  LayerRange layers = {};  // The others are left alone. Only for a method that CutsLayersApart.

  /// The fraction of a sequence of `tokens` that the cut is to leave out.
  double Removed(size_t tokens) const {
    return ratio.value_or(keep < tokens ? 1 - static_cast<double>(keep) / static_cast<double>(tokens) : 0);
  }
};

}  // namespace kvsift

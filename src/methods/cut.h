#pragma once
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <vector>

namespace kvsift {

/// In place of a count: the method's own rule decides.
inline constexpr size_t kKeepAll = std::numeric_limits<size_t>::max();

/// The tokens [begin, end) of a sequence.
struct TokenRange {
  size_t begin;
  size_t end;
};

enum class Moment : uint8_t { kChunk, kPromptEnd, kDecoding };

/// What the session asks of one compression.
struct Cut {
  size_t keep = kKeepAll;          // Mean entries per head.
  std::vector<TokenRange> pinned;  // Protected beside what the method protects.
  std::optional<double> ratio;     // The user's, if any.
  bool bounds_memory = false;      // The count is a promise, so it holds for skipped layers too.
  Moment moment = Moment::kPromptEnd;
};

}  // namespace kvsift

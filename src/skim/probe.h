// Putting a question to a window, to see where the model looks.
#pragma once
#include "session/sequence.h"

namespace kvsift {

/// A query head.
struct RetrievalHead {
  size_t kv_head;  // Its HeadId's index.
  size_t member;

  bool operator==(const RetrievalHead&) const = default;
};

/// Some passages as one sequence's tokens. It has no chat template, so a window serves any system prompt and any day.
struct Window {
  explicit Window(const Engine& engine);
  void Add(std::span<const Token> passage);

  std::vector<Token> tokens;
  std::vector<TokenRange> passages;
};

/// The most tokens of a question that are put to a window.
inline constexpr size_t kLongestProbe = 96;

/// Of a long question, those at its end.
std::vector<Token> ProbeOf(const Engine& engine, std::string_view question);

/// Runs each question on a fork of a sequence that has read the window. For each, by head and passage, `attention` gets
/// the share of its attention that went there.
Passes Probe(const Sequence& read, const Window& window, std::span<const std::vector<Token>> questions,
             std::span<const RetrievalHead> heads, std::vector<Matrix>& attention);

}  // namespace kvsift

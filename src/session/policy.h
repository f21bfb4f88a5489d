#pragma once
#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "cache/page_pool.h"
#include "cache/shape.h"
#include "kvsift/compression.h"
#include "methods/method.h"

namespace kvsift {

/// The method that measures best without seeing the question.
inline constexpr std::string_view kDefaultMethod = "kvzip";

/// Entries set aside for what precedes the piece in a replay.
inline constexpr size_t kReplayPromptRoom = 48;

/// A replay of only a few tokens would score them far above the rest, so they wait for more.
inline constexpr size_t kLeastReplay = 128;

constexpr size_t LeastReplay(size_t keep) { return std::min(kLeastReplay, keep / 4); }

/// A user's Compression, resolved for one model: defaults filled in, and bytes turned into entries.
struct Policy {
  Compression asked;
  std::string name;
  Method method;
  CacheShape shape;
  std::optional<double> ratio;
  std::optional<size_t> budget;
  size_t byte_limit = PagePool::kNoLimit;
  size_t chunk = 0;
  size_t interval = 1;             // Decode steps between cuts under the budget.
  size_t answer_room = 0;          // Entries above the budget that a question and its answer may take.
  size_t record_step = 0;          // The most tokens in a pass whose queries or inputs are digested.
  size_t replay_piece = kKeepAll;  // The most tokens that there is room to replay at once.
  bool protects = true;            // False under Compat::kKvpress.

  bool is_endless = false;
  size_t question_tokens = 0;  // Of the question that it was made for.

  bool TakesQuestion() const { return method.schedule.question_tokens > 0; }
  /// Whether the method's main work comes after the prompt. A budget cannot wait.
  bool WaitsForDecode() const { return method.schedule.waits_for_decode && !budget; }
  /// A budget overrides the method's own.
  DecodeRule decode_rule() const { return budget ? DecodeRule::kAppend : method.schedule.decode; }
  bool CutsAfterPrompt() const { return budget || decode_rule() != DecodeRule::kAppend || WaitsForDecode(); }
  /// Whether replays ride along with decode steps, a few tokens in each pass, so that no step waits for a whole one.
  bool SpreadsReplays() const { return protects && budget && !method.At(Moment::kDecoding).replays.empty(); }
  /// Whether the layers take turns at being cut while decoding, so that no step waits for them all.
  bool StaggersCuts() const {
    // A replay's fork lives from cut to cut; one in between would make it keep a copy of the cache.
    const Method& later = method.At(Moment::kDecoding);
    return protects && later.CutsLayersApart() && later.replays.empty();
  }
  /// Whether a text that was read whole, for several methods, can be compressed as this policy would have.
  bool CanShareReading() const {
    return chunk == 0 && !shape.has_moves && !shape.has_residuals &&
           !(WaitsForDecode() && shape.query_window + shape.input_window > 0);
  }
  /// Whether every head is cut and renumbered as the text is read, so that the text may outgrow the context.
  bool ExtendsContext() const;
  const char* SizeFlag() const { return asked.kv_memory ? "--kv-memory" : "--budget"; }

  /// Mean entries per head for a sequence of `tokens`. Unset: no cut.
  std::optional<size_t> KeepByRatio(size_t tokens) const;
  std::optional<size_t> KeepAfterReading(size_t tokens) const;
  /// Decode steps between cuts of heads of this size, so that the cuts cost little per token.
  size_t IntervalFor(size_t entries) const;

  /// How many of a text's last tokens stand in for the question that a method needs, where there is none.
  size_t StandInTokens(size_t tokens, size_t pinned) const;
  /// The same policy, with the window of queries and the protected tail sized to a question. Throws InputError.
  Policy ForQuestion(size_t tokens) const;
  /// Throws InputError if the budget cannot hold `pinned` tokens and those that the method protects.
  void RequireRoomFor(size_t pinned) const;
};

/// Throws InputError.
Policy ResolvePolicy(const Compression& compression, const ModelFacts& model);

/// Cuts nothing, and gathers what all of `policies` need. They share their cache types and their Compat.
Policy SharedPolicy(std::span<const Policy> policies, const ModelFacts& model);

}  // namespace kvsift

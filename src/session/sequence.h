#pragma once
#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "cache/kv_cache.h"
#include "kvsift/session.h"
#include "methods/decide.h"
#include "session/policy.h"

namespace kvsift {

/// A session's state, and the schedule by which its cache is cut. A copy is a fork.
class Sequence {
 public:
  Sequence(Model model, Policy policy);

  // reading.cc
  /// Reads `context` and compresses it. `question` guides a method that takes one, and otherwise follows the cut.
  void Read(std::span<const Token> context, std::span<const Token> question, size_t pinned, const Observer& observer);
  void Append(std::span<const Token> tokens, const Observer& observer);
  /// For benchmarks: adds entries of noise as if `tokens` had been read.
  void Fill(size_t tokens);

  // decoding.cc
  /// One decode step. A size may be passed by less than the decode interval until Settle.
  void Step(Token token, const std::stop_token& stop);
  void Settle();
  /// Makes this a fork for one answer, and pins the `question` tokens still to come. Under a budget, evicting what
  /// the fork shares would free nothing, so the document is pinned too and a long answer slides in the room above.
  void ReserveForAnswer(size_t question);

  // admission.cc. Each throws InputError, and changes nothing.
  void RequireReadable(std::span<const Token> context, std::span<const Token> question, size_t pinned) const;
  void RequireDecodable(std::span<const Token> tokens) const;
  /// Refuses a text by its size alone, where that shows it is too long, to save tokenising it.
  void RequireMayFit(size_t text_bytes) const;
  void RequireRoomForAnswer(size_t document, size_t question) const;

  /// The distance from the oldest position to the next, which is what must fit the model's context.
  size_t ContextUsed() const { return static_cast<size_t>(next_position_ - first_position_); }
  bool IsFull() const { return ContextUsed() >= model_.info().context || tokens_.size() >= kMaxTokens; }

  const Model& model() const { return model_; }
  const Policy& policy() const { return policy_; }
  const KvCache& cache() const { return cache_; }
  const GateState& gates() const { return gates_; }
  const std::vector<Token>& tokens() const { return tokens_; }
  const std::vector<float>& logits() const { return logits_; }

 private:
  static constexpr size_t kMaxTokens = size_t{1} << 30;
  /// An answer that cannot see this many of its own tokens loses its thread.
  static constexpr size_t kMinAnswerWindow = 16;

  void Feed(std::span<const Token> tokens, std::optional<size_t> keep, const Observer& observer);
  void ReadWithQuestion(std::span<const Token> context, std::span<const Token> question, const Observer& observer);
  void CutByProbe(std::span<const Token> question, size_t keep, const std::stop_token& stop);
  std::optional<size_t> KeepWhileDecoding() const;
  void CountPeriodicPass(size_t tokens);
  void RequireFits(size_t tokens, size_t peak_entries, bool renumbers) const;

  // sequence.cc
  /// Runs any number of tokens, a micro-batch at a time. `on_batch` gets the count done.
  void Forward(std::span<const Token> tokens, bool record_queries, const std::stop_token& stop,
               const std::function<void(size_t)>& on_batch = {});
  void TakeBack(size_t tokens);
  void CutTo(size_t keep, Moment moment);
  bool Evict(size_t keep, Moment moment);
  void Renumber(Moment moment);
  size_t MeanEntries() const;
  /// The same, without the layers that a ratio skips.
  size_t MeanScoredEntries() const;

  Model model_;
  Policy policy_;
  KvCache cache_;
  GateState gates_;
  std::vector<Token> tokens_;
  std::vector<TokenRange> pinned_;
  std::vector<float> logits_;
  int32_t first_position_ = 0;
  int32_t next_position_ = 0;
  size_t passes_since_cut_ = 0;
};

}  // namespace kvsift

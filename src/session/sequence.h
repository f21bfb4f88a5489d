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

  void Read(std::span<const Token> tokens, size_t pinned, const Observer& observer);
  void Append(std::span<const Token> tokens, const Observer& observer);
  /// One decode step. The budget may be passed by less than the decode interval until Settle.
  void Step(Token token, const std::stop_token& stop);
  void Settle();

  /// Makes this a fork for one answer. Evicting what it shares would free nothing, so the document and the
  /// `question` tokens still to come are pinned, and a long answer slides within the room above the budget.
  void ReserveForAnswer(size_t question);

  /// Each throws InputError: unless the tokens are valid and fit the context, or a question fits beside a document.
  void RequireFits(std::span<const Token> tokens) const;
  void RequireRoomForQuestion(size_t document, size_t question) const;
  bool IsFull() const;

  const Model& model() const { return model_; }
  const Policy& policy() const { return policy_; }
  const KvCache& cache() const { return cache_; }
  const std::vector<Token>& tokens() const { return tokens_; }
  const std::vector<float>& logits() const { return logits_; }

 private:
  std::optional<size_t> KeepAfterReading(size_t tokens) const;
  void RequireMemory(size_t tokens, std::optional<size_t> keep) const;
  void Feed(std::span<const Token> tokens, std::optional<size_t> keep, const Observer& observer);
  void Forward(std::span<const Token> tokens, bool record_queries, const std::stop_token& stop);
  void CutTo(size_t keep);
  size_t MeanEntries() const;

  Model model_;
  Policy policy_;
  KvCache cache_;
  std::vector<Token> tokens_;
  std::vector<TokenRange> pinned_;
  std::vector<float> logits_;
  int32_t next_position_ = 0;
  bool is_decoding_ = false;
};

}  // namespace kvsift

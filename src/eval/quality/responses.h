#pragma once
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "eval/quality/contenders.h"
#include "eval/quality/prompt.h"
#include "session/sequence.h"

namespace kvsift {

/// What a contender made of a prompt.
struct Response {
  Usage usage;
  std::vector<std::string> answers;
  std::vector<std::vector<float>> logits;  // After each token of the continuation but the last.
};

/// Puts one prompt to several contenders, and reads it only once for those that allow that.
class Responder {
 public:
  /// `coming` are the contenders that Respond will be called with.
  Responder(Model model, const Prompt& prompt, std::vector<Token> turn_end, std::span<const Contender* const> coming,
            std::stop_token stop);

  Response Respond(const Contender& contender);

  /// Throws the InputError that Respond would, without the wait.
  static void Check(const Prompt& prompt, const Contender& contender);

 private:
  bool Shares(const Plan& plan) const;
  Sequence Start(const Plan& plan) const;
  Sequence Compressed(const Plan& plan);
  Response RespondWithStock(CacheType type) const;

  Model model_;
  const Prompt* prompt_;
  std::vector<Token> turn_end_;
  Observer observer_;
  std::vector<Plan> sharers_;
  std::optional<Sequence> shared_;
};

}  // namespace kvsift

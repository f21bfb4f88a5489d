#pragma once
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "eval/quality/contenders.h"
#include "eval/quality/prompt.h"
#include "session/sequence.h"
#include "store/cache_file.h"

namespace kvsift {

/// What a contender made of a prompt.
struct Response {
  Usage usage;
  std::vector<std::string> answers;
  std::vector<std::vector<float>> logits;  // After each token of the continuation but the last.
};

/// Nothing is looked up, so that the share of drafts accepted is the method's own.
inline Sampling Greedy(size_t max_tokens) { return {.max_tokens = max_tokens, .temperature = 0, .lookup = false}; }

/// Puts one prompt to several contenders, and reads it only once for those that allow that.
class Responder {
 public:
  /// `coming` are the contenders that Respond will be called with. A reading for methods that evict rounds otherwise
  /// than the full cache, so with `keeps_bits` that takes no part in it, and gives the very answers of `exact`.
  Responder(Model model, const Prompt& prompt, std::vector<Token> turn_end, std::span<const Contender* const> coming,
            bool keeps_bits, std::stop_token stop);

  Response Respond(const Contender& contender);

  /// Throws the InputError that Respond would, without the wait.
  static void Check(const Prompt& prompt, const Contender& contender);

 private:
  bool Shares(const Plan& plan) const;
  /// Whether it would spill, and can take its entries from the file of a reading that forgot none.
  bool Loads(const Plan& plan, const Plan& reader) const;
  void SaveIfWanted(const Sequence& read);
  Sequence Start(const Plan& plan) const;
  Sequence Compressed(const Plan& plan);
  Response RespondWithStock(CacheType type) const;

  Model model_;
  const Prompt* prompt_;
  std::vector<Token> turn_end_;
  Observer observer_;
  bool keeps_bits_;
  std::vector<const Plan*> coming_;
  std::vector<Plan> sharers_;
  std::optional<Sequence> shared_;
  std::optional<CacheFile> saved_;
  std::shared_ptr<const Plan> saver_;
};

}  // namespace kvsift

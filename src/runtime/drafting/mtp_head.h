#pragma once
#include <string>
#include <vector>

#include "runtime/context.h"

namespace kvsift {

/// A model's multi-token prediction head. From a token, and the model's last layer's output at the one before it, it
/// predicts the next. It is shown only the newest few such pairs, so it keeps nothing for any sequence.
class MtpHead {
 public:
  static constexpr size_t kMostPairs = 16;
  static constexpr size_t kMostSteps = 16;

  /// Throws InputError if the model at `path` has none.
  MtpHead(llama_model& model, llama_context_params params, const ThreadTeam& team, const std::string& path);

  /// Starts anew, with a row of `hidden` for each token. Both return logits, which are valid until the next call.
  std::span<const float> Start(std::span<const Token> tokens, std::span<const float> hidden, int32_t first_position);
  /// Goes on from its own output.
  std::span<const float> Step(Token token);

 private:
  void Run(std::span<const Token> tokens, std::span<const float> hidden, size_t outputs);

  Context context_;
  int32_t position_ = 0;
  std::vector<float> output_;
};

}  // namespace kvsift

#pragma once
#include <cstddef>
#include <vector>

#include "eval/tasks/sample.h"
#include "kvsift/eval.h"
#include "runtime/templates/chat_frame.h"

namespace kvsift {

/// A sample in tokens.
struct Prompt : DocumentPrompt {
  struct Turn {
    std::vector<Token> tokens;  // The question, the end of the user's turn and the answer's prefix.
    size_t max_tokens;
  };

  std::vector<Turn> turns = {};
  std::vector<Token> continuation = {};  // To be predicted, if there are no turns.
  bool is_truncated = false;
  bool is_dialogue = false;  // Each turn follows the answer to the one before.

  /// The most positions that it can take.
  size_t Length() const;
};

/// Puts samples to the model as `ask` does.
class Prompter {
 public:
  /// Throws InputError.
  Prompter(Model model, const EvalOptions& options);

  const std::vector<Token>& turn_end() const { return frame_.suffix; }
  /// The Length under the task's own limit on answers, so that other options do not change a generated sample.
  size_t SizeOf(const Sample& sample) const;
  /// Throws InputError if it does not fit the context.
  Prompt Make(const Sample& sample) const;

 private:
  Prompt Tokenize(const Sample& sample) const;
  DocumentPrompt AfterHistory(const Sample& sample, std::span<const Image> images) const;
  const ChatTemplate& format() const;

  Model model_;
  PromptOptions options_;
  mutable std::optional<ChatTemplate> format_;  // Made for the first sample that is a chat.
  ChatFrame frame_;
  std::optional<size_t> max_tokens_;
  bool truncates_;
};

}  // namespace kvsift

#pragma once
#include "runtime/templates/chat_frame.h"

namespace kvsift {

/// How a Document's answers mark their thinking.
class AnswerFormat {
 public:
  /// Null where the template does not end a prompt with `turn_end`, so that it cannot say how a reply starts.
  static std::shared_ptr<const AnswerFormat> Of(const Engine& engine, const ChatTemplate& format,
                                                const PromptOptions& options, std::span<const Token> turn_end);

  /// Unset where all of an answer is its text.
  std::optional<ReplyFormat> For(const Sampling& sampling) const;

 private:
  AnswerFormat(ChatTemplate format, Chat chat, PromptOptions options, bool thinks)
      : format_(std::move(format)), chat_(std::move(chat)), options_(std::move(options)), thinks_(thinks) {}

  ChatTemplate format_;
  Chat chat_;
  PromptOptions options_;
  bool thinks_;
};

}  // namespace kvsift

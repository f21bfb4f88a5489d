#pragma once
#include <string>
#include <vector>

#include "kvsift/document.h"
#include "runtime/templates/chat_template.h"

namespace kvsift {

/// The tokens around one user message.
struct ChatFrame {
  std::vector<Token> prefix;
  /// Ends the turn and opens the answer itself, past any thinking, unless the template's arguments ask for that.
  std::vector<Token> suffix;
};

/// For a document. It leaves out a system prompt that the template would make up, unless that has arguments.
/// Each throws InputError.
ChatFrame MakeChatFrame(const Engine& engine, const ChatTemplate& format, const std::string& system,
                        std::optional<int64_t> time = {});
/// Unset if neither the options nor the model have one.
std::optional<ChatTemplate> TemplateOf(const Engine& engine, const PromptOptions& options);
/// Here a model without a template gets plain text.
ChatFrame MakeChatFrame(const Engine& engine, const PromptOptions& options);

/// What is read before any question.
struct DocumentPrompt {
  std::vector<Token> context;
  size_t pinned = 0;
  size_t text_start = pinned;  // After any images.
  ImageParts images = {};
};

/// The frame's prefix, the images and the text.
DocumentPrompt PromptForDocument(const Model& model, const ChatFrame& frame, std::string_view text,
                                 std::span<const Image> images);
/// What follows that for one question, up to where the model takes over. With `turn_start`, it has a turn of its own.
std::vector<Token> PromptForQuestion(const Model& model, std::string_view question, std::span<const Token> turn_end,
                                     std::span<const Token> answer_prefix,
                                     const std::optional<std::vector<Token>>& turn_start = {});

}  // namespace kvsift

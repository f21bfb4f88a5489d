#pragma once
#include <string>
#include <string_view>

#include "kvsift/chat.h"
#include "runtime/templates/prompt_text.h"

struct common_chat_prompt;

namespace kvsift {

/// Follows a caller's texts through any template, by words that it puts among them and later takes out of the result.
/// llama.cpp's own record of what came from the caller is not enough: joining strings loses it, and the built-in
/// templates have none.
class Marks {
 public:
  explicit Marks(const Vocabulary& vocabulary);

  /// The same chat with marks at the ends of its texts, in its tools, for its images, and before whatever spells a
  /// control token. Only those last two matter to the prompt; without `places`, the first two are left out.
  Chat Mark(const Chat& chat, bool places);

  /// Takes the marks out of a rendering of `chat`. Throws InputError if an image has no place.
  PromptText Resolve(const Chat& chat, const common_chat_prompt& rendered) const;

 private:
  std::string Word(char kind, size_t number) const;
  std::string Guarded(std::string_view text);
  /// A template may decode the strings in it.
  std::string GuardedJson(const std::string& text);
  Message MarkContent(const Message& message, std::optional<size_t> place, size_t& images);

  const Vocabulary& vocabulary_;
  std::string secret_;  // Starts each word. No text has it, since it is drawn anew.
};

/// The chat with kImageText in the place of each image.
Chat WithImagesSpelt(Chat chat);

/// Gives `prompt` the places of `marked`, a rendering that its marks have changed, as far as the two texts agree.
void CopyPlaces(const PromptText& marked, PromptText& prompt);

}  // namespace kvsift

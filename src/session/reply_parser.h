#pragma once
#include <optional>
#include <string>
#include <vector>

#include "kvsift/service.h"
#include "runtime/templates/reply_format.h"
#include "session/text_stream.h"

namespace kvsift {

/// Sorts generated tokens into reasoning, content and tool calls, and ends at a stop string. It holds back whatever may
/// yet turn out to be a tag or a stop string, so the result does not depend on how the text was split.
class ReplyParser {
 public:
  /// With no `format`, all is content. It must outlive the parser. Throws InputError.
  ReplyParser(const Vocabulary& vocabulary, std::vector<std::string> stop_strings, ReplyFormat* format);

  /// Each appends to `added`. After a stop string, Add does nothing. Finish returns the calls that are whole.
  void Add(Token token, ReplyText& added);
  std::vector<ToolCall> Finish(ReplyText& added);

  /// The text so far.
  Message Said() const { return {.role = Role::kAssistant, .content = sent_content_, .reasoning = sent_reasoning_}; }
  const std::optional<std::string>& stop_string() const { return stop_string_; }

 private:
  /// Moves `free_` on, up to a stop string or what may become one.
  void FindStop(bool is_last);
  Message Parse();
  void Send(const Message& parsed, bool is_last, ReplyText& added);
  void SendCalls(std::span<const ToolCall> calls, bool is_last, ReplyText& added);

  const Vocabulary& vocabulary_;
  std::vector<std::string> stop_strings_;
  ReplyFormat* format_;
  TextStream stream_;
  std::vector<Token> starts_;  // For each byte of its text, the token that starts there or -1.
  size_t free_ = 0;
  size_t parsed_ = 0;
  std::string sent_reasoning_;
  std::string sent_content_;
  std::vector<std::string> sent_arguments_;  // Of each call that has been named.
  std::optional<std::string> stop_string_;
};

}  // namespace kvsift

#pragma once
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "kvsift/chat.h"
#include "runtime/vocabulary.h"

class common_chat_session;
struct common_params_sampling;

namespace kvsift {

/// How a model marks reasoning and tool calls in one reply: llama.cpp's grammar and parser for its template.
class ReplyFormat {
 public:
  /// `is_generic`: white space goes with a tag beside it, and all other stays, so that the reply comes back as written.
  ReplyFormat(const Vocabulary& vocabulary, common_chat_session session, std::optional<size_t> reasoning_budget,
              bool is_generic);
  ReplyFormat(ReplyFormat&&) noexcept;
  ~ReplyFormat();

  /// In place of the template's, and in force from the reply's first token.
  void set_grammar(std::string grammar) { grammar_ = std::move(grammar); }
  /// Sets the grammar, if the reply has one, and the reasoning budget.
  void Constrain(common_params_sampling& sampling) const;
  const std::vector<std::string>& stop_strings() const;
  /// A token's bytes for the parser, which needs some control tokens spelt out.
  std::string BytesOf(Token token) const;

  /// Parses the reply again with more text. `starts` has, for each byte, the token that starts there or -1.
  /// The last of the calls may be unfinished.
  Message Feed(std::string_view text, std::span<const Token> starts);
  /// Unset if the whole is not in the format.
  std::optional<Message> Finish();

 private:
  Message Parsed() const;

  const Vocabulary* vocabulary_;
  std::unique_ptr<common_chat_session> session_;
  std::optional<size_t> reasoning_budget_;
  std::string grammar_;
  bool is_generic_;
  std::string opening_;  // The text up to a little past its first white space, unless it continues another.
  bool has_opened_;
  std::vector<Token> spelt_;  // Ascending.
};

}  // namespace kvsift

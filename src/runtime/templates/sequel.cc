#include "runtime/templates/sequel.h"

#include <algorithm>

#include "kvsift/error.h"

namespace kvsift {
namespace {

/// The part of `wanted` that `tokens` do not end with.
std::vector<Token> Missing(std::span<const Token> tokens, std::span<const Token> wanted) {
  size_t had = std::min(tokens.size(), wanted.size());
  while (!std::ranges::equal(tokens.last(had), wanted.first(had))) --had;
  return {wanted.begin() + static_cast<ptrdiff_t>(had), wanted.end()};
}

}  // namespace

Sequel SequelOf(const Engine& engine, const ChatTemplate& format, std::span<const Token> tokens, Ending ending) {
  const Message user{Role::kUser, "text"};
  const Message reply{Role::kAssistant, "text"};
  const PromptText sample = format.Apply({.messages = {user, reply, user}, .opens_reply = false}).prompt;
  if (sample.turns.size() != 3) throw InputError("the chat template does not put each message in the prompt once.");
  const auto between = [&](size_t begin, size_t end) { return TokenizeText(engine, sample, {begin, end}).tokens; };
  const std::vector<Token> user_end = between(sample.turns[2].end, sample.text.size());
  if (ending == Ending::kUserText) return {{}, user_end};
  const std::vector<Token> gap = between(sample.turns[1].end, sample.turns[2].begin);
  Sequel sequel{Missing(tokens, gap)};
  // Most templates end all turns alike, and then what is left of the gap opens the user's.
  const size_t opening = gap.end() - std::ranges::mismatch(gap, user_end).in1;
  const auto open = sequel.to_user_text.end() - static_cast<ptrdiff_t>(std::min(opening, sequel.to_user_text.size()));
  if (ending == Ending::kPlainText) return {{open, sequel.to_user_text.end()}, {}};
  sequel.to_new_chat.assign(sequel.to_user_text.begin(), open);
  return sequel;
}

}  // namespace kvsift

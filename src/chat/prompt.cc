#include "chat/prompt.h"

#include <algorithm>

#include "chat/question.h"
#include "kvsift/error.h"

namespace kvsift {
namespace {

/// Of a system prompt that the template made up, these first tokens count as the frame: they draw attention in any
/// case.
constexpr size_t kSinkTokens = 4;

/// In bytes.
std::vector<TokenRange> FrameOf(const PromptText& text) {
  std::vector<TokenRange> texts = text.turns;
  if (text.system) texts.push_back(*text.system);
  if (text.continued) texts.push_back(*text.continued);
  std::ranges::sort(texts, {}, &TokenRange::begin);
  std::vector<TokenRange> frame = {{0, texts.empty() ? 0 : texts.front().begin}};
  for (size_t i = 0; i < texts.size(); ++i) {
    const bool is_last = i + 1 == texts.size();
    const TokenRange gap{texts[i].end, std::max(texts[i].end, is_last ? text.text.size() : texts[i + 1].begin)};
    const bool has_tool = std::ranges::any_of(text.tools, [&](size_t at) { return gap.begin <= at && at < gap.end; });
    if (has_tool || (!is_last && text.system && texts[i].begin == text.system->begin)) frame.push_back(gap);
  }
  return frame;
}

ServedPrompt PromptFrom(const Engine& engine, const PromptText& text, PromptTokens made) {
  if (made.tokens.empty()) throw InputError("the prompt is empty.");
  made.ends.insert(made.ends.begin(), made.tokens.size() - made.ends.size(), 0);
  const auto within = [&](size_t offset) -> size_t {
    return std::ranges::upper_bound(made.ends, offset) - made.ends.begin();
  };
  ServedPrompt prompt{.tokens = std::move(made.tokens), .images = std::move(made.images), .is_chat = true};
  prompt.transcript = Transcript(engine.vocabulary(), prompt.tokens, prompt.images);

  for (const TokenRange bytes : FrameOf(text))
    prompt.frame.push_back({prompt.frame.empty() ? 0 : within(bytes.begin), within(bytes.end)});
  const size_t first_text = prompt.frame.front().end;
  if (text.system) {
    prompt.system = {within(text.system->begin), within(text.system->end)};
  } else if (text.tools.empty()) {
    prompt.system = {prompt.frame.front().end = std::min(first_text, kSinkTokens), first_text};
  }
  const std::optional<TokenRange> last = text.turns.empty() ? text.system : text.turns.back();
  if (!last) return prompt;
  // An image belongs to the document.
  size_t begin = last->begin;
  for (const PromptText::Special& special : text.specials) {
    if (!special.control) begin = std::clamp(special.bytes.end, begin, last->end);
  }
  prompt.question_start =
      text.turns.empty() ? within(last->end) : QuestionStart(prompt.transcript, {within(begin), within(last->end)});
  return prompt;
}

}  // namespace

ServedPrompt ChatPrompt(const Engine& engine, const PromptText& text) {
  PromptTokens made = TokenizeText(engine, text, {0, text.text.size()});
  engine.vocabulary().AddStart(made.tokens);
  return PromptFrom(engine, text, std::move(made));
}

ServedPrompt ChatPromptAfter(const Engine& engine, const ChatStart& start, PromptText text, bool joins) {
  constexpr std::string_view kBreak = "\n\n";
  joins = joins && !text.turns.empty() && text.turns[0].begin >= kBreak.size();
  size_t begin = joins ? text.turns[0].begin : 0;
  // A question follows a document in the same turn, as in `ask`.
  if (joins && start.ending == Ending::kUserText) text.text.replace(begin -= kBreak.size(), kBreak.size(), kBreak);
  PromptTokens before{start.text.tokens, {}, start.text.images};
  std::ranges::copy(joins ? start.sequel.to_user_text : start.sequel.to_new_chat, std::back_inserter(before.tokens));
  before.ends.resize(before.tokens.size());
  ServedPrompt prompt =
      PromptFrom(engine, text, TokenizeText(engine, text, {begin, text.text.size()}, std::move(before)));
  // A saved cache has its own pins.
  prompt.frame = {{0, start.pinned}};
  prompt.system = {start.pinned, start.pinned};
  return prompt;
}

ServedPrompt PlainPrompt(const Vocabulary& vocabulary, std::vector<Token> tokens, bool is_exact) {
  vocabulary.RequireValid(tokens);
  if (tokens.empty()) throw InputError("the prompt is empty.");
  std::vector<Token> start;
  vocabulary.AddStart(start);
  const size_t framed = !start.empty() && tokens[0] == start[0] ? 1 : 0;
  Transcript transcript(vocabulary, tokens);
  const size_t question = QuestionStart(transcript, {framed, tokens.size()});
  return {.tokens = std::move(tokens),
          .transcript = std::move(transcript),
          .frame = {{0, framed}},
          .system = {framed, framed},
          .question_start = question,
          .is_exact = is_exact};
}

}  // namespace kvsift

#include "chat/prompt.h"

#include <algorithm>
#include <array>

#include "base/files.h"
#include "base/strings.h"
#include "chat/question.h"
#include "chat/tools.h"
#include "kvsift/error.h"

namespace kvsift {
namespace {

constexpr size_t kMaxMessages = 65536;
constexpr size_t kMaxImages = 256;
/// Where an image stands in a turn's text. UTF-8 has no such byte.
constexpr char kImageMark = '\xFE';

struct Layout {
  std::vector<Turn> turns;
  std::vector<Passage> passages;
  size_t tools_bytes = 0;  // At the end of the system prompt.
  std::string reply_start;
  std::vector<Image> images;
};

std::string MarkedText(Message message, std::vector<Image>& images) {
  RequireUtf8(message.content, "the text");
  if (!message.images.empty() && message.role != Role::kUser && message.role != Role::kTool)
    throw InputError("only a user's or a tool's message may have an image.");
  if (images.size() + message.images.size() > kMaxImages)
    throw InputError(Cat("a chat may have at most ", kMaxImages, " images."));
  std::string marked;
  size_t done = 0;
  for (const auto& [offset, image] : message.images) {
    if (offset < done || offset > message.content.size())
      throw InputError("a message's images must lie in its content, in order.");
    marked.append(message.content, done, offset - done).push_back(kImageMark);
    done = offset;
    images.push_back(image);
  }
  message.content.replace(0, done, marked);
  return MessageText(message);
}

Layout LayOut(const ChatTemplate& format, const Chat& chat) {
  if (chat.messages.empty() || chat.messages.size() > kMaxMessages) {
    throw InputError(Cat("messages must have from 1 to ", kMaxMessages, " items."));
  }
  Layout layout;
  std::vector<Turn>& turns = layout.turns;
  if (chat.messages.front().role != Role::kSystem) {
    const std::string system = format.DefaultSystemPrompt();
    if (!system.empty() || !chat.tools.empty()) turns.push_back({"system", system});
  }
  Role previous = Role::kSystem;
  for (const Message& message : chat.messages) {
    if (message.role == Role::kTool && previous == Role::kTool) {
      turns.back().text += '\n' + MarkedText(message, layout.images);
    } else {
      const char* role = std::array{"system", "user", "assistant", "user"}.at(static_cast<size_t>(message.role));
      turns.push_back({role, MarkedText(message, layout.images)});
    }
    previous = message.role;
  }
  if (!chat.tools.empty()) {
    const std::string tools = (Trim(turns[0].text).empty() ? "" : "\n\n") + DescribeTools(chat.tools);
    turns[0].text += tools;
    layout.tools_bytes = tools.size();
  }
  if (chat.opens_reply && previous == Role::kAssistant) {
    layout.reply_start = std::move(turns.back().text);
    turns.pop_back();
  }
  layout.passages = format.Render(turns, chat.opens_reply);
  return layout;
}

/// Tokenises passages as llama.cpp would their joined text, but finds control tokens only in the template's.
class Joiner {
 public:
  Joiner(const Engine& engine, std::span<const Image> images)
      : engine_(engine), vocabulary_(engine.vocabulary()), waiting_(images) {}

  size_t offset() const { return offset_; }

  size_t images_end() const { return images_end_; }
  const ImageParts& images() const { return images_; }

  void AddText(std::string_view text) {
    for (size_t at = 0; !waiting_.empty() && (at = text.find(kImageMark)) != std::string_view::npos;) {
      AddText(text.substr(0, at));
      EndRun(false);
      engine_.AppendImage(waiting_.front(), tokens_, images_);
      waiting_ = waiting_.subspan(1);
      ends_.resize(tokens_.size(), images_end_ = ++offset_);
      strips_start_ = false;
      text.remove_prefix(at + 1);
    }
    run_ += text;
    offset_ += text.size();
  }

  void AddTemplate(std::string_view text) {
    for (const Token token : vocabulary_.WithControl(text)) {
      if (!vocabulary_.Piece(token).empty()) continue;
      const std::string spelling = vocabulary_.Spelling(token);
      const size_t at = text.find(spelling);
      if (at == std::string_view::npos) continue;
      AddText(text.substr(0, at));
      EndRun(vocabulary_.StripsLeft(token));
      offset_ += spelling.size();
      tokens_.push_back(token);
      ends_.push_back(offset_);
      strips_start_ = vocabulary_.StripsRight(token);
      text.remove_prefix(at + spelling.size());
    }
    AddText(text);
  }

  std::vector<Token> Finish() {
    EndRun(false);
    const size_t count = tokens_.size();
    vocabulary_.AddStart(tokens_);
    ends_.insert(ends_.begin(), tokens_.size() - count, 0);
    return std::move(tokens_);
  }

  size_t TokensWithin(size_t offset) const { return std::ranges::upper_bound(ends_, offset) - ends_.begin(); }

 private:
  void EndRun(bool strips_end) {
    const size_t start = offset_ - run_.size();
    if (strips_end) run_.erase(run_.find_last_not_of(kWhiteSpace) + 1);
    size_t end = start + run_.size();
    if (strips_start_) run_.erase(0, run_.find_first_not_of(kWhiteSpace));
    const std::vector<Token> tokens = vocabulary_.Plain(run_);
    tokens_.insert(tokens_.end(), tokens.begin(), tokens.end());
    ends_.resize(tokens_.size());
    // From the end, since some tokenisers put a space before the text.
    for (size_t i = tokens_.size(); i > tokens_.size() - tokens.size(); --i) {
      ends_[i - 1] = end;
      end = std::max(start, Excess(end, vocabulary_.Piece(tokens_[i - 1]).size()));
    }
    run_.clear();
  }

  const Engine& engine_;
  const Vocabulary& vocabulary_;
  std::span<const Image> waiting_;
  ImageParts images_;
  size_t images_end_ = 0;
  std::vector<Token> tokens_;
  std::vector<size_t> ends_;
  std::string run_;  // The text since the last control token.
  size_t offset_ = 0;
  bool strips_start_ = false;
};

}  // namespace

std::string RenderChat(const ChatTemplate& format, const Chat& chat) {
  const Layout layout = LayOut(format, chat);
  std::string text;
  for (const Passage& passage : layout.passages) {
    for (const char byte : passage.text)
      text += byte == kImageMark ? std::string_view("<__media__>") : std::string_view(&byte, 1);
  }
  return text + layout.reply_start;
}

ServedPrompt ChatPrompt(const Engine& engine, const ChatTemplate& format, const Chat& chat) {
  const Vocabulary& vocabulary = engine.vocabulary();
  const Layout layout = LayOut(format, chat);
  Joiner joiner(engine, layout.images);
  std::vector<TokenRange> texts;  // In bytes.
  for (const Passage& passage : layout.passages) {
    if (passage.turn) texts.push_back({joiner.offset(), joiner.offset() + passage.text.size()});
    passage.turn ? joiner.AddText(passage.text) : joiner.AddTemplate(passage.text);
  }
  joiner.AddText(layout.reply_start);
  ServedPrompt prompt{
      .tokens = joiner.Finish(), .images = joiner.images(), .reply_start = layout.reply_start, .is_chat = true};
  if (prompt.tokens.empty()) throw InputError("the prompt is empty.");
  prompt.transcript = Transcript(vocabulary, prompt.tokens, prompt.images);
  prompt.turn_end = vocabulary.WithControl(format.Render(std::array{Turn{"user", "text"}}, true).back().text);
  if (texts.empty()) return prompt;

  prompt.template_end = prompt.system_end = prompt.frame_end = joiner.TokensWithin(texts[0].begin);
  if (layout.turns[0].role == "system") {
    prompt.system_end = joiner.TokensWithin(std::max(texts[0].begin, Excess(texts[0].end, layout.tools_bytes)));
    prompt.frame_end = joiner.TokensWithin(texts.size() > 1 ? texts[1].begin : texts[0].end);
  }
  // An image belongs to the document.
  const TokenRange last{joiner.TokensWithin(std::max(texts.back().begin, joiner.images_end())),
                        joiner.TokensWithin(texts.back().end)};
  prompt.question_start = std::max(prompt.frame_end, QuestionStart(prompt.transcript, last));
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
          .template_end = framed,
          .system_end = framed,
          .frame_end = framed,
          .question_start = question,
          .is_exact = is_exact};
}

}  // namespace kvsift

#include "session/reply_parser.h"

#include <algorithm>
#include <utility>

#include "base/json.h"
#include "base/strings.h"
#include "kvsift/error.h"

namespace kvsift {
namespace {

constexpr size_t kMaxStopStrings = 64;
constexpr size_t kMaxStopBytes = 1024;
/// llama.cpp parses the whole reply each time, so it waits until this share is new. That keeps the time linear.
constexpr size_t kReparseShare = 2048;

/// Where the longest end of `text` begins that is also a start of `mark`.
size_t PartialStart(std::string_view text, std::string_view mark) {
  size_t at = text.size() - std::min(text.size(), mark.size());
  while (!mark.starts_with(text.substr(at))) ++at;
  return at;
}

/// Adds what `text` has beyond `sent`. White space at its end may yet go with a tag.
void SendNews(std::string_view text, bool is_last, std::string& sent, std::string& added) {
  if (!is_last) text = text.substr(0, text.find_last_not_of(kWhiteSpace) + 1);
  if (!text.starts_with(sent)) return;
  added += text.substr(sent.size());
  sent += text.substr(sent.size());
}

}  // namespace

ReplyParser::ReplyParser(const Vocabulary& vocabulary, std::vector<std::string> stop_strings, ReplyFormat* format)
    : vocabulary_(vocabulary), stop_strings_(std::move(stop_strings)), format_(format) {
  std::erase(stop_strings_, "");
  const auto is_bad = [](const std::string& stop) {
    return stop.size() > kMaxStopBytes || ValidUtf8Prefix(stop) < stop.size();
  };
  if (stop_strings_.size() > kMaxStopStrings || std::ranges::any_of(stop_strings_, is_bad)) {
    throw InputError(Cat("stop takes at most ", kMaxStopStrings, " strings of ", kMaxStopBytes, " bytes of UTF-8."));
  }
  if (format != nullptr) std::ranges::copy(format->stop_strings(), std::back_inserter(stop_strings_));
}

void ReplyParser::FindStop(bool is_last) {
  const std::string_view news = stream_.text().substr(free_);
  size_t free = news.size();
  size_t stop_end = std::string_view::npos;
  for (const std::string& stop : stop_strings_) {
    // The one that is whole first wins, as it would if the bytes came one by one.
    if (const size_t at = news.find(stop); at != std::string_view::npos && at + stop.size() < stop_end) {
      stop_string_ = stop;
      stop_end = at + stop.size();
      free = at;
    }
    if (!stop_string_ && !is_last) free = std::min(free, PartialStart(news, stop));
  }
  free_ += free;
}

Message ReplyParser::Parse() {
  const size_t from = std::exchange(parsed_, free_);
  starts_.resize(stream_.text().size(), -1);
  return format_->Feed(stream_.text().substr(from, free_ - from), std::span(starts_).subspan(from, free_ - from));
}

void ReplyParser::SendCalls(std::span<const ToolCall> calls, bool is_last, ReplyText& added) {
  for (size_t index = SaturatingSub(sent_arguments_.size(), 1); index < calls.size(); ++index) {
    const ToolCall& call = calls[index];
    CallPart part{index};
    if (index == sent_arguments_.size()) {
      // A name may grow until its arguments begin.
      if (call.name.empty() || call.arguments.empty()) return;
      part.added = {call.name, "", call.id};
      sent_arguments_.emplace_back();
    }
    SendNews(call.arguments, is_last || index + 1 < calls.size(), sent_arguments_[index], part.added.arguments);
    if (!part.added.name.empty() || !part.added.arguments.empty()) added.calls.push_back(std::move(part));
  }
}

void ReplyParser::Send(const Message& parsed, bool is_last, ReplyText& added) {
  const size_t named = sent_arguments_.size();
  SendCalls(parsed.tool_calls, is_last, added);
  // No protocol has a place for text within a call.
  if (!is_last && named > 0 && named == sent_arguments_.size() && !Json::accept(sent_arguments_.back())) return;
  SendNews(parsed.reasoning, is_last, sent_reasoning_, added.reasoning);
  SendNews(parsed.content, is_last, sent_content_, added.content);
}

void ReplyParser::Add(Token token, ReplyText& added) {
  if (stop_string_) return;
  const std::string bytes = format_ != nullptr ? format_->BytesOf(token) : vocabulary_.Piece(token);
  const size_t before = stream_.text().size();
  stream_.Add(bytes);
  FindStop(false);
  if (format_ == nullptr) {
    added.content += stream_.text().substr(parsed_, free_ - parsed_);
    parsed_ = free_;
    return;
  }
  starts_.resize(stream_.text().size(), -1);
  if (!bytes.empty() && stream_.text().substr(before).ends_with(bytes)) starts_[starts_.size() - bytes.size()] = token;
  if (free_ > parsed_ + parsed_ / kReparseShare) Send(Parse(), false, added);
}

std::vector<ToolCall> ReplyParser::Finish(ReplyText& added) {
  stream_.Finish();
  if (!stop_string_) FindStop(true);
  const std::string_view text = stream_.text().substr(0, free_);
  if (format_ == nullptr) {
    added.content += text.substr(parsed_);
    return {};
  }
  const Message start = Parse();
  const std::optional<Message> whole = format_->Finish();
  Message reply = whole.value_or(start);
  const auto is_whole = [](const ToolCall& call) { return Json::accept(call.arguments); };
  reply.tool_calls.erase(std::ranges::find_if_not(reply.tool_calls, is_whole), reply.tool_calls.end());
  if (!whole && reply.tool_calls.empty()) {
    // What the parser could not read is not lost.
    const std::string& known = reply.content.empty() ? reply.reasoning : reply.content;
    const size_t at = text.find(known);
    if (at != std::string_view::npos) reply.content += text.substr(at + known.size());
  }
  Send(reply, true, added);
  return std::move(reply.tool_calls);
}

}  // namespace kvsift

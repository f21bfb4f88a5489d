#include "chat/reply_parser.h"

#include <algorithm>
#include <utility>

#include "base/strings.h"
#include "chat/tools.h"
#include "kvsift/error.h"

namespace kvsift {
namespace {

constexpr std::string_view kThinkStart = "<think>";
constexpr std::string_view kThinkEnd = "</think>";
constexpr size_t kMaxStopStrings = 64;
constexpr size_t kMaxStopBytes = 1024;

/// Where the longest end of `text` begins that is also a start of `mark`.
size_t PartialStart(std::string_view text, std::string_view mark) {
  size_t at = text.size() - std::min(text.size(), mark.size());
  while (!mark.starts_with(text.substr(at))) ++at;
  return at;
}

}  // namespace

ReplyParser::ReplyParser(std::vector<std::string> stop_strings, bool splits_reasoning, std::vector<std::string> tools)
    : stop_strings_(std::move(stop_strings)),
      tools_(std::move(tools)),
      state_(splits_reasoning ? State::kStart : State::kContent) {
  std::erase(stop_strings_, "");
  const auto is_bad = [](const std::string& stop) {
    return stop.size() > kMaxStopBytes || ValidUtf8Prefix(stop) < stop.size();
  };
  if (stop_strings_.size() > kMaxStopStrings || std::ranges::any_of(stop_strings_, is_bad)) {
    throw InputError(Cat("stop takes at most ", kMaxStopStrings, " strings of ", kMaxStopBytes, " bytes of UTF-8."));
  }
}

void ReplyParser::TakeText(bool is_last) {
  const std::string_view news = stream_.text().substr(taken_);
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
  waiting_ += news.substr(0, free);
  taken_ += free;
}

bool ReplyParser::MoveUpTo(std::string_view tag, std::string& out, bool is_last) {
  const size_t at = waiting_.find(tag);
  const bool is_there = at != std::string::npos;
  size_t free = waiting_.size();
  if (is_there || !is_last) {
    const auto before = std::string_view(waiting_).substr(0, is_there ? at : PartialStart(waiting_, tag));
    free = before.find_last_not_of(kWhiteSpace) + 1;
  }
  out.append(waiting_, 0, free);
  waiting_.erase(0, free);
  return is_there;
}

bool ReplyParser::Advance(ReplyText& added, bool is_last) {
  const State before = state_;
  const auto words =
      std::string_view(waiting_).substr(std::min(waiting_.find_first_not_of(kWhiteSpace), waiting_.size()));
  if (state_ == State::kStart) {
    const size_t first = words.find_first_not_of(kWhiteSpace, kThinkStart.size());
    if (!words.starts_with(kThinkStart)) {
      if (is_last || !kThinkStart.starts_with(words)) state_ = State::kContent;
    } else if (is_last || first != std::string_view::npos) {
      waiting_ = std::string(words.substr(std::min(first, words.size())));
      state_ = State::kReasoning;
    }
  } else if (state_ == State::kReasoning && MoveUpTo(kThinkEnd, added.reasoning, is_last)) {
    waiting_.erase(0, waiting_.find(kThinkEnd) + kThinkEnd.size());
    state_ = State::kAfterReasoning;
  } else if (state_ == State::kAfterReasoning && !words.empty()) {
    waiting_ = std::string(words);
    state_ = State::kContent;
  } else if (state_ == State::kContent) {
    if (tools_.empty()) added.content += std::exchange(waiting_, "");
    if (MoveUpTo(kCallStart, added.content, is_last)) state_ = State::kCalls;
  }
  return state_ != before;
}

void ReplyParser::Add(std::string_view bytes, ReplyText& added) {
  if (stop_string_) return;
  stream_.Add(bytes);
  TakeText(false);
  while (Advance(added, false)) {
  }
}

std::vector<ToolCall> ReplyParser::Finish(ReplyText& added) {
  stream_.Finish();
  if (!stop_string_) TakeText(true);
  while (Advance(added, true)) {
  }
  if (state_ != State::kCalls) return {};
  std::optional<std::vector<ToolCall>> calls = ParseCalls(waiting_, tools_);
  if (!calls) added.content += waiting_;
  return std::move(calls).value_or(std::vector<ToolCall>());
}

bool ReplyParser::HasJustOpenedCall() const { return state_ == State::kCalls && Trim(waiting_) == kCallStart; }

}  // namespace kvsift

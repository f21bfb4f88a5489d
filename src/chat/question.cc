#include "chat/question.h"

#include <algorithm>
#include <string_view>

#include "base/strings.h"

namespace kvsift {
namespace {

constexpr size_t kLongestQuestion = 512;
/// With no break to go by, the end is rounded down to this, so that most questions leave it in one place.
constexpr size_t kBlindStep = 64;

/// The offset of the last paragraph, or of the one before if the last asks nothing and may be only an instruction.
std::optional<size_t> LastBreak(std::string_view tail, std::span<const std::string_view> separators) {
  std::optional<size_t> found;
  for (size_t paragraphs = 0; paragraphs < 2; ++paragraphs) {
    std::string_view before = tail.substr(0, found.value_or(tail.size()));
    before = before.substr(0, before.find_last_not_of(kWhiteSpace) + 1);
    size_t after = 0;
    for (const std::string_view separator : separators) after = std::max(after, before.rfind(separator) + 1);
    if (after == 0) break;
    found = before.find_last_not_of(kWhiteSpace, after - 1) + 1;
    if (tail.find('?', after) != std::string_view::npos) break;
  }
  return found;
}

}  // namespace

size_t QuestionStart(const Transcript& transcript, TokenRange message) {
  if (message.size() <= kBlindStep) return message.begin;
  const size_t first = transcript.Offset(message.end - std::min(message.size(), kLongestQuestion));
  const auto tail = std::string_view(transcript.text()).substr(first, transcript.Offset(message.end) - first);
  constexpr std::string_view kParagraphs[] = {"\n\n", "\n\r\n"};
  constexpr std::string_view kLines[] = {"\n"};
  std::optional<size_t> offset = LastBreak(tail, kParagraphs);
  if (!offset) offset = LastBreak(tail, kLines);
  if (offset) return transcript.TokensWithin(first + *offset);
  return message.begin + RoundDown(message.size() - kBlindStep, kBlindStep);
}

}  // namespace kvsift

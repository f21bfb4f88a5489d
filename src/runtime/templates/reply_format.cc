#include "runtime/templates/reply_format.h"

#include <algorithm>
#include <limits>
#include <stdexcept>

#include "base/strings.h"
#include "chat.h"
#include "runtime/grammar/schema.h"

namespace kvsift {
namespace {

constexpr std::string_view kThinkTag = "<think>";

}  // namespace

ReplyFormat::ReplyFormat(const Vocabulary& vocabulary, common_chat_session session,
                         std::optional<size_t> reasoning_budget, bool is_generic)
    : vocabulary_(&vocabulary),
      session_(std::make_unique<common_chat_session>(std::move(session))),
      reasoning_budget_(reasoning_budget),
      is_generic_(is_generic),
      has_opened_(!session_->msg().empty()) {
  common_params_sampling sampling;
  session_->apply_sampling(sampling);
  spelt_.assign(sampling.preserved_tokens.begin(), sampling.preserved_tokens.end());
}

ReplyFormat::ReplyFormat(ReplyFormat&&) noexcept = default;
ReplyFormat::~ReplyFormat() = default;

void ReplyFormat::Constrain(common_params_sampling& sampling) const {
  session_->apply_sampling(sampling);
  if (!grammar_.empty()) sampling.grammar = {COMMON_GRAMMAR_TYPE_USER, grammar_};
  sampling.grammar.grammar = WithFractionRanges(std::move(sampling.grammar.grammar));
  sampling.reasoning_budget_start = vocabulary_->WithControl(session_->thinking_start_tag());
  for (const std::string& tag : session_->thinking_end_tags()) {
    if (!tag.empty()) sampling.reasoning_budget_end.push_back(vocabulary_->WithControl(tag));
  }
  if (reasoning_budget_)
    sampling.reasoning_budget_tokens =
        static_cast<int32_t>(std::min<size_t>(*reasoning_budget_, std::numeric_limits<int32_t>::max()));
}

const std::vector<std::string>& ReplyFormat::stop_strings() const { return session_->additional_stops(); }

std::string ReplyFormat::BytesOf(Token token) const {
  return std::ranges::binary_search(spelt_, token) ? vocabulary_->Spelling(token) : vocabulary_->Piece(token);
}

Message ReplyFormat::Parsed() const {
  const common_chat_msg& parsed = session_->msg();
  Message message{.role = Role::kAssistant, .content = parsed.content, .reasoning = parsed.reasoning_content};
  for (const common_chat_tool_call& call : parsed.tool_calls)
    message.tool_calls.push_back({call.name, call.arguments, call.id});
  if (!is_generic_) return message;
  std::string& content = message.content;
  const size_t first = std::min(opening_.find_first_not_of(kWhiteSpace), opening_.size());
  const std::string_view words = std::string_view(opening_).substr(first);
  if (!opening_.empty() && !words.starts_with(kThinkTag) && (!content.empty() || words.empty()))
    content.replace(0, content.find_first_not_of(kWhiteSpace), opening_, 0, first);
  message.reasoning = std::string(Trim(message.reasoning));
  if (!message.tool_calls.empty()) content.erase(content.find_last_not_of(kWhiteSpace) + 1);
  return message;
}

Message ReplyFormat::Feed(std::string_view text, std::span<const Token> starts) {
  if (!has_opened_) has_opened_ = Trim(opening_ += text).size() >= kThinkTag.size();
  common_chat_input more;
  more.text = text;
  more.tokens.assign(starts.begin(), starts.end());
  try {
    session_->feed(more);
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): Finish reports it, if it lasts.
  }
  return Parsed();
}

std::optional<Message> ReplyFormat::Finish() {
  try {
    session_->finish();
    return Parsed();
  } catch (const std::runtime_error&) {
    return std::nullopt;
  }
}

}  // namespace kvsift

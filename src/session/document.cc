#include "kvsift/document.h"

#include <utility>

#include "base/strings.h"
#include "kvsift/error.h"
#include "runtime/chat_frame.h"
#include "session/sequence.h"

namespace kvsift {
namespace {

std::vector<Token> Joined(std::vector<Token> first, const std::vector<Token>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Compression WithDefaultMethod(Compression compression) {
  if (compression.method.empty()) compression.method = kDefaultMethod;
  return compression;
}

}  // namespace

Document::Document(const Model& model, std::string_view text, const Compression& compression,
                   const PromptOptions& prompt)
    : model_(model), session_(model, WithDefaultMethod(compression)) {
  if (Trim(text).empty()) throw InputError("the document is empty.");
  session_.sequence_->RequireMayFit(Trim(text).size() + prompt.system.size());
  const ChatFrame frame = MakeChatFrame(model.engine(), prompt.system, prompt.chat_template);
  session_.sequence_->SetTurnEnd(frame.suffix);
  pinned_ = frame.prefix.size();
  context_ = Joined(frame.prefix, model.Tokenize(Trim(text)));
  suffix_ = Joined(frame.suffix, model.Tokenize(prompt.answer_prefix));
  if (!session_.sequence_->policy().TakesQuestion()) session_.sequence_->RequireReadable(context_, {}, pinned_);
}

std::vector<Token> Document::QuestionTokens(std::string_view question) const {
  if (Trim(question).empty()) throw InputError("a question is empty.");
  std::vector<Token> tokens = Joined(model_.Tokenize(Cat("\n\n", Trim(question))), suffix_);
  if (ReadsPerQuestion()) session_.sequence_->RequireReadable(context_, tokens, pinned_);
  session_.sequence_->RequireRoomForAnswer(context_.size(), tokens.size());
  return tokens;
}

void Document::CheckQuestion(std::string_view question) const { QuestionTokens(question); }

bool Document::ReadsPerQuestion() const {
  // A fork that cut while decoding would free nothing, since the document would stay whole beside it.
  const Policy& policy = session_.sequence_->policy();
  return policy.TakesQuestion() || policy.WaitsForDecode();
}

void Document::Read(const Observer& observer) {
  if (stats_.tokens_seen > 0 || ReadsPerQuestion()) return;
  Session reader = session_.Fork();
  reader.Read(context_, pinned_, observer);
  // Under a budget, no answer cuts the document again.
  if (reader.sequence_->policy().budget) reader.sequence_->DropLogs();
  session_ = std::move(reader);
  stats_ = session_.stats();
  timings_ = session_.timings();
}

Generation Document::Ask(std::string_view question, const Sampling& sampling, const Observer& observer) {
  const std::vector<Token> tokens = QuestionTokens(question);
  sampling.Validate();
  Read(observer);
  Session fork = session_.Fork();
  const Policy& policy = session_.sequence_->policy();
  if (policy.TakesQuestion()) {
    fork.ReadWithQuestion(context_, tokens, pinned_, observer);
    stats_ = fork.stats();
    fork.sequence_->ReserveForAnswer(0);
  } else {
    if (policy.WaitsForDecode()) fork.Read(context_, pinned_, observer);
    fork.sequence_->ReserveForAnswer(tokens.size());
    fork.Append(tokens, {.stop = observer.stop});
  }
  Generation answer = fork.Generate(sampling, observer);
  if (policy.WaitsForDecode()) stats_ = fork.stats();
  timings_ = timings_ + fork.timings();
  return answer;
}

}  // namespace kvsift

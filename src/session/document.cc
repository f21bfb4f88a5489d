#include "kvsift/document.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <utility>

#include "base/strings.h"
#include "kvsift/error.h"
#include "runtime/templates/chat_frame.h"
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
                   const PromptOptions& prompt, std::span<const Image> images)
    : model_(model), session_(model, WithDefaultMethod(compression)) {
  if (Trim(text).empty() && images.empty()) throw InputError("the document is empty.");
  session_.sequence_->RequireMayFit(Trim(text).size() + prompt.system.size());
  const ChatFrame frame = MakeChatFrame(model.engine(), prompt);
  session_.sequence_->SetTurnEnd(frame.suffix);
  pinned_ = frame.prefix.size();
  context_ = frame.prefix;
  ImageParts parts;
  for (const Image& image : images) model.engine().AppendImage(image, context_, parts);
  session_.sequence_->SetImages(std::move(parts));
  context_ = Joined(std::move(context_), model.Tokenize(Trim(text)));
  suffix_ = Joined(frame.suffix, model.Tokenize(prompt.answer_prefix));
  if (!session_.sequence_->policy().TakesQuestion()) session_.sequence_->RequireReadable(context_, {}, pinned_);
}

Document::Document(Session read, std::string_view answer_prefix)
    : model_(read.sequence_->model()),
      session_(std::move(read)),
      context_(session_.sequence_->tokens()),
      suffix_(Joined(session_.sequence_->turn_end(), model_.Tokenize(answer_prefix))),
      stats_(session_.stats()) {}

Document Document::Fork() const {
  Document fork(session_.Fork(), "");
  fork.context_ = context_;
  fork.suffix_ = suffix_;
  fork.pinned_ = pinned_;
  fork.stats_ = stats_;
  fork.latest_map_ = latest_map_;
  return fork;
}

KeptMap Document::kept_map() const { return ReadsPerQuestion() ? latest_map_ : session_.kept_map(); }

const Compression& Document::compression() const { return session_.sequence_->policy().asked; }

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

size_t Document::QuestionsAtOnce(std::span<const std::vector<Token>> questions, const Sampling& sampling) const {
  if (ReadsPerQuestion()) return 1;
  const size_t most = std::min(questions.size(), model_.engine().pass_sequences());
  const std::optional<size_t> room = session_.sequence_->RoomForAnswers();
  if (!room) return most;
  // A fork copies the document's last page, and leaves its own last one part empty.
  const size_t answer = std::min(sampling.max_tokens.value_or(*room), *room) + 2 * kPageEntries;
  size_t count = 0;
  for (size_t used = 0; count < most && (used += questions[count].size() + answer) <= *room;) ++count;
  return std::max<size_t>(count, 1);
}

Session Document::ForkFor(std::span<const Token> question, const Observer& observer) {
  Session fork = session_.Fork();
  const Policy& policy = session_.sequence_->policy();
  if (policy.TakesQuestion()) {
    fork.ReadWithQuestion(context_, question, pinned_, observer);
    latest_map_ = fork.kept_map();
    stats_ = latest_map_.stats;
    fork.sequence_->ReserveForAnswer(0);
  } else {
    if (policy.WaitsForDecode()) fork.Read(context_, pinned_, observer);
    fork.sequence_->ReserveForAnswer(question.size());
    fork.Append(question, {.stop = observer.stop});
  }
  return fork;
}

Generation Document::Ask(std::string_view question, const Sampling& sampling, const Observer& observer) {
  return std::move(AskAll(std::array{std::string(question)}, sampling, observer).front());
}

std::vector<Generation> Document::AskAll(std::span<const std::string> questions, const Sampling& sampling,
                                         const Observer& observer) {
  std::vector<std::vector<Token>> asked;
  for (const std::string& question : questions) asked.push_back(QuestionTokens(question));
  sampling.Validate();
  Read(observer);
  std::vector<Generation> answers;
  Observer answering = observer;
  if (observer.on_start) answering.on_start = [&](size_t index) { observer.on_start(answers.size() + index); };
  while (answers.size() < asked.size()) {
    const auto waiting = std::span(asked).subspan(answers.size());
    std::vector<Session> forks;
    for (const auto& question : waiting.first(QuestionsAtOnce(waiting, sampling)))
      forks.push_back(ForkFor(question, observer));
    std::ranges::move(Session::GenerateTogether(forks, sampling, answering), std::back_inserter(answers));
    if (session_.sequence_->policy().WaitsForDecode()) {
      latest_map_ = forks.back().kept_map();
      stats_ = latest_map_.stats;
    }
    // The forks spent the same seconds on their answers.
    timings_.predicted.seconds += forks.back().timings().predicted.seconds;
    for (const Session& fork : forks)
      timings_ = timings_ + Timings{fork.timings().prompt, {fork.timings().predicted.tokens}};
  }
  return answers;
}

}  // namespace kvsift

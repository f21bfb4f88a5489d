#include "kvsift/document.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <utility>

#include "base/atomic_file.h"
#include "base/stopwatch.h"
#include "methods/advice.h"
#include "runtime/templates/chat_frame.h"
#include "session/admission.h"
#include "session/reader.h"
#include "store/cache_file.h"

namespace kvsift {
namespace {

constexpr const char* kDocument = "document";

Compression WithDefaultMethod(Compression compression) {
  if (compression.method.empty()) compression.method = kDefaultMethod;
  return compression;
}

}  // namespace

Document::Document(const Model& model, std::string_view text, const Compression& compression,
                   const PromptOptions& prompt, std::span<const Image> images)
    : model_(model), session_(model, WithDefaultMethod(compression)) {
  if (Trim(text).empty() && images.empty()) throw InputError("the document is empty.");
  Sequence& sequence = *session_.sequence_;
  RequireMayFit(*sequence.plan, Trim(text).size() + prompt.system.size());
  const ChatFrame frame = MakeChatFrame(model.engine(), prompt);
  DocumentPrompt made = PromptForDocument(model, frame, text, images);
  context_ = std::move(made.context);
  pinned_ = made.pinned;
  answer_prefix_ = model.Tokenize(prompt.answer_prefix);
  sequence.collector.frame.turn_end = frame.suffix;
  sequence.cache.images().Expect(std::move(made.images));
  if (!sequence.plan->TakesQuestion()) RequireReadable(sequence, context_, {}, pinned_);
}

Document::Document(Session read, std::string_view answer_prefix)
    : model_(read.sequence_->plan->model),
      session_(std::move(read)),
      context_(session_.sequence_->cache.tokens()),
      answer_prefix_(model_.Tokenize(answer_prefix)),
      stats_(session_.stats()) {}

void Document::Save(const std::string& path, const Observer& observer) {
  if (ReadsPerQuestion()) {
    throw InputError(Cat(session_.stats().method, " compresses only once it has a question, so its cache cannot be ",
                         "saved for others. Use another --method."));
  }
  const AtomicFile output(path);
  Read(observer);
  output.Commit([&](std::FILE* file) { WriteCacheFile(file, *session_.sequence_, {kDocument}); });
}

Document Document::Load(const Model& model, const std::string& path, std::string_view answer_prefix) {
  const CacheFile file(path);
  if (file.label().kind != kDocument || file.info().stats.saw_question)
    throw InputError(
        Cat(Quote(path), " holds a ", Quote(file.label().kind), ", not a document. Make one with `kvsift compress`."));
  return {Session(std::make_unique<Sequence>(file.Load(model))), answer_prefix};
}

Document Document::Fork() const {
  Document fork(session_.Fork(), "");
  fork.context_ = context_;
  fork.answer_prefix_ = answer_prefix_;
  fork.pinned_ = pinned_;
  fork.stats_ = stats_;
  fork.latest_map_ = latest_map_;
  return fork;
}

KeptMap Document::kept_map() const { return ReadsPerQuestion() ? latest_map_ : session_.kept_map(); }

const Compression& Document::compression() const { return session_.sequence_->plan->asked; }

std::vector<Token> Document::QuestionTokens(std::string_view question) const {
  if (Trim(question).empty()) throw InputError("a question is empty.");
  std::vector<Token> tokens =
      PromptForQuestion(model_, question, session_.sequence_->collector.frame.turn_end, answer_prefix_);
  RequireAnswerable(*session_.sequence_, context_, tokens, pinned_);
  return tokens;
}

void Document::CheckQuestion(std::string_view question) const { QuestionTokens(question); }

bool Document::ReadsPerQuestion() const { return session_.sequence_->plan->ReadsPerQuestion(); }

void Document::Read(const Observer& observer) {
  if (stats_.tokens_seen > 0 || ReadsPerQuestion()) return;
  Session reader = session_.Fork();
  reader.Read(context_, pinned_, observer);
  // Under a budget, no answer cuts the document again.
  if (reader.sequence_->plan->budget) reader.sequence_->collector.Forget(reader.sequence_->cache);
  session_ = std::move(reader);
  stats_ = session_.stats();
  timings_ = session_.timings();
}

size_t Document::QuestionsAtOnce(std::span<const std::vector<Token>> questions, const Sampling& sampling) const {
  if (ReadsPerQuestion()) return 1;
  const size_t most = std::min(questions.size(), model_.engine().pass_sequences());
  const std::optional<size_t> room = RoomForAnswers(*session_.sequence_);
  if (!room) return most;
  // A fork copies the document's last page, and leaves its own last one part empty.
  const size_t answer = std::min(sampling.max_tokens.value_or(*room), *room) + 2 * kPageEntries;
  size_t count = 0;
  for (size_t used = 0; count < most && (used += questions[count].size() + answer) <= *room;) ++count;
  return std::max<size_t>(count, 1);
}

Session Document::ForkFor(std::span<const Token> question, const Observer& observer) {
  Session fork = session_.Fork();
  const Stopwatch watch;
  Reader(*fork.sequence_, observer).ReadForAnswer(context_, question, pinned_);
  fork.timings_.prompt = {(ReadsPerQuestion() ? context_.size() : 0) + question.size(), watch.seconds()};
  if (session_.sequence_->plan->TakesQuestion()) {
    latest_map_ = fork.kept_map();
    stats_ = latest_map_.stats;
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
    if (session_.sequence_->plan->WaitsForDecode()) {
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

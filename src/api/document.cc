#include "kvsift/document.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <utility>

#include "base/atomic_file.h"
#include "base/stopwatch.h"
#include "runtime/templates/chat_frame.h"
#include "session/admission.h"
#include "session/exact/spiller.h"
#include "session/reader.h"
#include "store/cache_file.h"

namespace kvsift {
namespace {

constexpr const char* kDocument = "document";

/// The entries per head that each of the answers which share the memory must have. More drafts fail with fewer, so
/// sharing pays only where the disk takes most of the time.
size_t LeastWorkingSet(const Sequence& sequence) {
  constexpr size_t kSmall = 6 * kPageEntries;
  constexpr size_t kAmple = 1024;
  if (sequence.cache.spill()->bytes() > 2 * sequence.plan->model.info().weight_bytes) return kSmall;
  const size_t tokens = sequence.cache.tokens_seen();
  return std::clamp(std::min(tokens / 4, sequence.plan->RecalledEntries(tokens)), kSmall, kAmple);
}

Compression WithMethod(const Plan& plan) {
  Compression compression = plan.asked;
  if (compression.method.empty()) compression.method = plan.name;
  return compression;
}

}  // namespace

Document::Document(const Model& model, std::string_view text, const Compression& compression,
                   const PromptOptions& prompt, std::span<const Image> images)
    : model_(model), session_(model, compression), compression_(WithMethod(*session_.sequence_->plan)) {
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
      compression_(WithMethod(*session_.sequence_->plan)),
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
  return Load(model, path, answer_prefix, {});
}

Document Document::Load(const Model& model, const std::string& path, std::string_view answer_prefix,
                        const Compression& room) {
  const CacheFile file(path, Checks::kButCheckedPages);
  if (file.label().kind != kDocument || file.info().stats.saw_question)
    throw InputError(
        Cat(Quote(path), " holds a ", Quote(file.label().kind), ", not a document. Make one with `kvsift compress`."));
  return {Session(std::make_unique<Sequence>(file.Load(model, room))), answer_prefix};
}

Session Document::Copy() const { return Session(std::make_unique<Sequence>(*session_.sequence_)); }

Document Document::Fork() const {
  Document fork(Copy(), "");
  fork.context_ = context_;
  fork.answer_prefix_ = answer_prefix_;
  fork.pinned_ = pinned_;
  fork.stats_ = stats_;
  fork.latest_map_ = latest_map_;
  return fork;
}

KeptMap Document::kept_map() const { return ReadsPerQuestion() ? latest_map_ : session_.kept_map(); }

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
  Session reader = Copy();
  reader.Read(context_, pinned_, observer);
  // Under a budget, no answer cuts the document again.
  if (reader.sequence_->plan->budget) reader.sequence_->collector.Forget(reader.sequence_->cache);
  CacheStats stats = reader.stats();
  Spiller(*reader.sequence_).MakeRoomForForks();
  session_ = std::move(reader);
  stats.disk_bytes = session_.stats().disk_bytes;
  stats.warning = session_.stats().warning;
  stats_ = std::move(stats);
  timings_ = session_.timings();
}

size_t Document::QuestionsAtOnce(std::span<const std::vector<Token>> questions, const Sampling& sampling) const {
  if (ReadsPerQuestion()) return 1;
  const size_t most = std::min(questions.size(), model_.engine().pass_sequences());
  if (Sequence& sequence = *session_.sequence_; sequence.plan->recalls() && sequence.cache.spill() != nullptr) {
    const size_t each = sequence.plan->HeldBytes(LeastWorkingSet(sequence), context_.size());
    return std::clamp<size_t>(Spiller(sequence).SharedBytes() / each, 1, most);
  }
  const std::optional<size_t> room = RoomForAnswers(*session_.sequence_);
  if (!room) return most;
  // A fork copies the document's last page, and leaves its own last one part empty.
  const size_t answer = std::min(sampling.max_tokens.value_or(*room), *room) + 2 * kPageEntries;
  size_t count = 0;
  for (size_t used = 0; count < most && (used += questions[count].size() + answer) <= *room;) ++count;
  return std::max<size_t>(count, 1);
}

Session Document::ForkFor(std::span<const Token> question, size_t at_once, const Observer& observer) {
  Session fork = Copy();
  fork.sequence_->cache.disk_read_bytes = 0;
  if (const Plan& plan = *fork.sequence_->plan;
      at_once > 1 && plan.recalls() && fork.sequence_->cache.spill() != nullptr)
    fork.sequence_->allowance = (plan.memory - plan.PassingBytes()) / at_once;
  const Stopwatch watch;
  Reader(*fork.sequence_, observer).ReadForAnswer(context_, question, pinned_);
  fork.timings_.prompt = {(ReadsPerQuestion() ? context_.size() : 0) + question.size(), watch.seconds()};
  if (session_.sequence_->plan->TakesQuestion()) {
    latest_map_ = fork.kept_map();
    stats_ = latest_map_.stats;
  }
  return fork;
}

void Document::NoteAnswer(const Session& fork) {
  const CacheStats stats = fork.stats();
  timings_ = timings_ + Timings{fork.timings().prompt, {fork.timings().predicted.tokens}, fork.timings().drafts};
  stats_.exact = stats_.exact && stats.exact;
  if (stats_.warning.empty()) stats_.warning = stats.warning;
  if (stats.disk_bytes == 0) return;
  // One that is used where it lies has had nothing in memory until now.
  if (stats_.entries_mean == 0) {
    stats_.entries_mean = std::min(stats.entries_mean, static_cast<double>(stats_.tokens_seen));
    stats_.ratio = 1 - stats_.entries_mean / static_cast<double>(stats_.tokens_seen);
    stats_.bytes = stats.bytes;
  }
  stats_.disk_bytes = stats_.disk_bytes > 0 ? stats_.disk_bytes : stats.disk_bytes;
  stats_.peak_bytes = stats.peak_bytes;
  stats_.disk_read_bytes = ReadsPerQuestion() ? stats.disk_read_bytes : stats_.disk_read_bytes + stats.disk_read_bytes;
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
    const size_t at_once = QuestionsAtOnce(waiting, sampling);
    for (const auto& question : waiting.first(at_once)) forks.push_back(ForkFor(question, at_once, observer));
    std::ranges::move(Session::GenerateTogether(forks, sampling, answering), std::back_inserter(answers));
    if (session_.sequence_->plan->WaitsForDecode()) {
      latest_map_ = forks.back().kept_map();
      stats_ = latest_map_.stats;
    }
    // The forks spent the same seconds on their answers.
    timings_.predicted.seconds += forks.back().timings().predicted.seconds;
    for (const Session& fork : forks) NoteAnswer(fork);
  }
  return answers;
}

}  // namespace kvsift

#include "kvsift/document.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <utility>

#include "api/document_text.h"
#include "api/skimming.h"
#include "base/stopwatch.h"
#include "platform/atomic_file.h"
#include "runtime/templates/chat_frame.h"
#include "session/admission.h"
#include "session/citing/cite.h"
#include "session/planner.h"
#include "session/prefiller.h"
#include "session/residency.h"
#include "store/cache_file.h"
#include "store/document_store.h"

namespace kvsift {
namespace {

/// A question and its answer, for the disk that an estimate names.
constexpr size_t kUsualAnswer = 256;

Compression WithMethod(const Plan& plan) {
  Compression compression = plan.asked;
  if (compression.method.empty()) compression.method = plan.name;
  return compression;
}

size_t TextBytes(const Files& files) {
  size_t bytes = 0;
  for (const TextFile& file : files.read) bytes += Trim(file.text).size();
  return bytes;
}

std::unique_ptr<DocumentStore> StoreFor(const DocumentText& text, const Sequence& sequence) {
  if (!text.shelf || text.is_piped || sequence.cache.tokens_seen() > 0 || sequence.plan->ReadsPerQuestion())
    return nullptr;
  return std::make_unique<DocumentStore>(*text.shelf, sequence, text.context, text.pinned);
}

/// Readies a conversation or a plain text for a user's turn, and returns the tokens that open it.
std::vector<Token> StartTurn(Sequence& sequence, const PromptOptions& prompt, Ending ending, const std::string& path) {
  const Engine& engine = sequence.plan->engine();
  const ChatTemplate format(engine, {prompt.chat_template, prompt.jinja, prompt.template_arguments});
  std::vector<Token>& turn_end = sequence.collector.frame.turn_end;
  const std::vector<Token> saved = std::exchange(turn_end, MakeChatFrame(engine, format, "").suffix);
  if (!saved.empty() && saved != turn_end)
    throw InputError(
        Cat(Quote(path), " was saved with another chat template. Give the template's flags as they were then."));
  return SequelOf(engine, format, sequence.cache.tokens(), ending).to_user_text;
}

}  // namespace

Document::Document(Session session, DocumentText text)
    : model_(session.sequence_->plan->model),
      session_(std::move(session)),
      compression_(WithMethod(*session_.sequence_->plan)),
      text_(std::make_shared<DocumentText>(std::move(text))) {}

Document::Document(const Model& model, std::string_view text, const Compression& compression,
                   const PromptOptions& prompt, std::span<const Image> images)
    : Document(FromFiles(model, {.read = {{"text", std::string(text)}}, .shows_names = false}, compression, prompt,
                         images)) {}

Document Document::FromFiles(const Model& model, const Files& files, const Compression& compression,
                             const PromptOptions& prompt, std::span<const Image> images) {
  Compression reading = compression;
  const std::optional<SkimRules> skim = TakeSkimRules(reading);
  if (skim && !images.empty()) throw InputError("skim reads only text. Leave out the images, or the --method.");
  Session session(model, reading);
  Sequence& sequence = *session.sequence_;
  if (TextBytes(files) == 0 && images.empty()) throw InputError("the document is empty.");
  RequireMayFit(*sequence.plan, (skim ? 0 : TextBytes(files)) + prompt.system.size(), !skim && images.empty());
  const std::optional<ChatTemplate> format = TemplateOf(model.engine(), prompt);
  const ChatFrame frame =
      format ? MakeChatFrame(model.engine(), *format, prompt.system) : MakeChatFrame(model.engine(), prompt);
  DocumentPrompt made = PromptForDocument(model, frame, "", images);
  DocumentText text{std::move(made.context), made.pinned, made.text_start};
  PlaceFiles(model, files, false, text.context, text.layout);
  text.answer_prefix = model.Tokenize(prompt.answer_prefix);
  text.is_piped = std::ranges::any_of(files.read, &TextFile::is_piped);
  sequence.collector.frame.turn_end = frame.suffix;
  sequence.cache.images().Expect(std::move(made.images));
  if (format) {
    text.answers = AnswerFormat::Of(model.engine(), *format, prompt, frame.suffix);
    text.is_dated = format->PrintsDate();
  }
  if (skim) {
    text.skim = std::make_shared<Skimming>(sequence, text, *skim, nullptr);
  } else {
    if (images.empty()) RequireFitsUnskimmed(*sequence.plan, text.context.size());
    if (!sequence.plan->TakesQuestion()) RequireReadable(sequence, text.context, {}, text.pinned);
  }
  Document document(std::move(session), std::move(text));
  if (skim) document.compression_ = compression;
  return document;
}

void Document::SetText(DocumentText text) {
  if (text.skim) text.skim = std::make_shared<Skimming>(*session_.sequence_, text, text.skim->rules, text.skim.get());
  text_ = std::make_shared<DocumentText>(std::move(text));
}

void Document::Add(const Files& files) {
  const Sequence& sequence = *session_.sequence_;
  if (TextBytes(files) == 0) throw InputError("the files to add are empty.");
  if (!text_->skim) RequireMayFit(*sequence.plan, TextBytes(files));
  DocumentText text = *text_;
  const std::optional<std::vector<Token>> turn_start = std::exchange(text.turn_start, std::nullopt);
  if (turn_start) text.context.insert(text.context.end(), turn_start->begin(), turn_start->end());
  PlaceFiles(model_, {files.read}, !turn_start, text.context, text.layout);
  text.is_piped = text.is_piped || std::ranges::any_of(files.read, &TextFile::is_piped);
  const size_t seen = sequence.cache.tokens_seen();
  if (!sequence.plan->TakesQuestion() && !text.skim)
    RequireReadable(sequence, std::span(text.context).subspan(seen), {}, SaturatingSub(text.pinned, seen));
  SetText(std::move(text));
}

void Document::UseShelf(const Shelf& shelf) {
  if (shelf.folder.find('\0') != std::string::npos) throw InputError("the cache folder cannot hold a NUL.");
  DocumentText text = *text_;
  text.shelf = shelf;
  SetText(std::move(text));
}

Estimate Document::estimate() const {
  if (text_->skim) return EstimateOfSkimming();
  const Sequence& sequence = *session_.sequence_;
  const size_t tokens = text_->context.size();
  const size_t seen = sequence.cache.tokens_seen();
  const std::unique_ptr<DocumentStore> store = StoreFor(*text_, sequence);
  const Peak peak = sequence.plan->PeakOf({seen, sequence.held_entries(), tokens - seen});
  return {tokens,
          tokens - (store ? store->reach() : seen),
          std::min(peak.most_bytes, sequence.plan->byte_limit),
          peak.disk_bytes > 0 ? sequence.plan->DiskBytes(tokens + kUsualAnswer) : 0,
          0,
          store && text_->is_dated};
}

void Document::Save(const std::string& path, const Observer& observer) {
  if (text_->skim)
    throw InputError("skim has no one cache to save. `kvsift ask` and `kvsift chat` keep its windows unasked.");
  if (ReadsPerQuestion()) {
    throw InputError(Cat(session_.stats().method, " compresses only once it has a question, so its cache cannot be ",
                         "saved for others. Use another --method."));
  }
  const AtomicFile output(path);
  Read(observer);
  const CacheLabel label{.kind = std::string(text_->turn_start ? "conversation" : kDocumentKind),
                         .note = LayoutNote(text_->layout)};
  output.Commit([&](std::FILE* file) { WriteCacheFile(file, *session_.sequence_, label); });
}

Document Document::Load(const Model& model, const std::string& path, std::string_view answer_prefix) {
  return Load(model, path, answer_prefix, {});
}

Document Document::Load(const Model& model, const std::string& path, std::string_view answer_prefix,
                        const Compression& room) {
  return LoadWith(model, path, {.answer_prefix = std::string(answer_prefix)}, room);
}

Document Document::LoadWith(const Model& model, const std::string& path, const PromptOptions& prompt,
                            const Compression& room) {
  if (room.Skims()) throw InputError("skim reads files, and not a saved cache. Give the files.");
  const CacheFile file(path, Checks::kButCheckedPages);
  const Ending ending = file.ending();
  auto sequence = std::make_unique<Sequence>(file.Load(model, room));
  DocumentText text{.context = sequence->cache.tokens(),
                    .layout = file.LayoutAs(path),
                    .answer_prefix = model.Tokenize(prompt.answer_prefix)};
  if (text.context.empty()) throw InputError(Cat(Quote(path), " holds no text."));
  if (ending != Ending::kUserText) {
    text.turn_start = StartTurn(*sequence, prompt, ending, path);
  } else if (!prompt.chat_template.empty() || !prompt.template_arguments.empty()) {
    throw InputError(Cat(Quote(path), " holds a document, and with it its template. Leave the template's flags out."));
  }
  try {
    if (const std::optional<ChatTemplate> format = TemplateOf(model.engine(), prompt))
      text.answers = AnswerFormat::Of(model.engine(), *format, prompt, sequence->collector.frame.turn_end);
  } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): it was saved with a template in place of this one.
  }
  Document document(Session(std::move(sequence)), std::move(text));
  document.stats_ = document.session_.stats();
  return document;
}

Session Document::Copy() const { return Session(std::make_unique<Sequence>(*session_.sequence_)); }

Document Document::Fork() const {
  Document fork(Copy(), {});
  fork.text_ = text_;
  fork.compression_ = compression_;
  fork.stats_ = stats_;
  fork.latest_map_ = latest_map_;
  return fork;
}

KeptMap Document::kept_map() const { return ReadsPerQuestion() || text_->skim ? latest_map_ : session_.kept_map(); }

std::vector<Token> Document::QuestionTokens(std::string_view question) const {
  if (Trim(question).empty()) throw InputError("a question is empty.");
  std::vector<Token> tokens = PromptForQuestion(model_, question, session_.sequence_->collector.frame.turn_end,
                                                text_->answer_prefix, text_->turn_start);
  const size_t most = text_->skim ? text_->pinned + text_->skim->text.rules().room : SIZE_MAX;
  RequireAnswerable(*session_.sequence_, std::span(text_->context).first(std::min(most, text_->context.size())), tokens,
                    text_->pinned);
  return tokens;
}

void Document::CheckQuestion(std::string_view question) const { QuestionTokens(question); }

bool Document::ReadsPerQuestion() const { return session_.sequence_->plan->ReadsPerQuestion(); }

bool Document::IsRead() const { return session_.sequence_->cache.tokens_seen() == text_->context.size(); }

Session Document::ReadRest(const Observer& observer, std::string& warning) const {
  const std::unique_ptr<DocumentStore> store = StoreFor(*text_, *session_.sequence_);
  std::optional<Sequence> taken = store ? store->Take(*session_.sequence_) : std::nullopt;
  Session reader = taken ? Session(std::make_unique<Sequence>(std::move(*taken))) : Copy();
  Sequence& sequence = *reader.sequence_;
  const std::span<const Token> tokens = text_->context;
  const size_t first = sequence.cache.tokens_seen();
  size_t seen = first;
  do {
    const size_t stop = store ? store->NextStop(sequence) : tokens.size();
    const auto on_progress = [&](size_t done, size_t total) {
      if (observer.on_progress)
        observer.on_progress(seen - first + (stop - seen) * done / total, tokens.size() - first);
    };
    try {
      reader.Read(tokens.first(stop).subspan(seen), SaturatingSub(std::min(text_->pinned, stop), seen),
                  {.on_progress = on_progress, .stop = observer.stop});
    } catch (const Cancelled&) {
      if (store) store->Keep(sequence, "");
      throw;
    }
    // Under a budget, no answer cuts the document again.
    if (sequence.plan->budget) sequence.collector.Forget(sequence.cache);
    if (store) store->Keep(sequence, stop == tokens.size() ? LayoutNote(text_->layout) : "");
    seen = stop;
  } while (seen < tokens.size());
  if (store && !store->fault.empty()) warning = "the document's cache is not kept for next time: " + store->fault;
  return reader;
}

void Document::Read(const Observer& observer) {
  if (text_->skim) return void(Skim({}, observer));
  if (IsRead() || (ReadsPerQuestion() && session_.sequence_->cache.tokens_seen() == 0)) return;
  std::string warning;
  Session reader = ReadRest(observer, warning);
  CacheStats stats = reader.stats();
  Residency(*reader.sequence_).MakeRoomForForks();
  session_ = std::move(reader);
  stats.disk_bytes = session_.stats().disk_bytes;
  stats.warning = session_.stats().warning;
  stats.warning += (stats.warning.empty() || warning.empty() ? "" : " ") + warning;
  stats_ = std::move(stats);
  timings_ = timings_ + session_.timings();
}

size_t Document::QuestionsAtOnce(std::span<const std::vector<Token>> questions, const Sampling& sampling) const {
  if (ReadsPerQuestion()) return 1;
  const size_t most = std::min(questions.size(), model_.engine().pass_sequences());
  if (const std::optional<size_t> forks = Residency(*session_.sequence_).ForksAtOnce(most)) return *forks;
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
  if (at_once > 1)
    fork.sequence_->allowance =
        SaturatingSub(fork.sequence_->plan->memory, fork.sequence_->plan->BufferBytes()) / at_once;
  const Stopwatch watch;
  Drive(Prefiller(*fork.sequence_, observer.on_progress).ReadForAnswer(text_->context, question, text_->pinned),
        observer.stop);
  fork.timings_.prompt = {(ReadsPerQuestion() ? text_->context.size() : 0) + question.size(), watch.seconds()};
  if (session_.sequence_->plan->TakesQuestion()) {
    latest_map_ = fork.kept_map();
    stats_ = latest_map_.stats;
  }
  return fork;
}

void Document::NoteAnswer(const Session& fork) {
  const CacheStats stats = fork.stats();
  timings_ = timings_ + Timings{fork.timings().prompt, {fork.timings().predicted.tokens}, fork.timings().drafts};
  if (stats_.warning.empty() || (stats_.exact && !stats.exact)) stats_.warning = stats.warning;
  stats_.exact = stats_.exact && stats.exact;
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
  if (text_->skim) return AskSkimmed(questions, sampling, observer);
  Read(observer);
  std::vector<Generation> answers;
  Observer answering = observer;
  if (observer.on_start) answering.on_start = [&](size_t index) { observer.on_start(answers.size() + index); };
  while (answers.size() < asked.size()) {
    const auto waiting = std::span(asked).subspan(answers.size());
    std::vector<Session> forks;
    const size_t at_once = QuestionsAtOnce(waiting, sampling);
    for (const auto& question : waiting.first(at_once)) forks.push_back(ForkFor(question, at_once, observer));
    std::vector<ReplyFormat> formats;
    for (Session& fork : forks) {
      fork.ends_with_answer_ = true;
      if (auto format = text_->answers ? text_->answers->For(sampling) : std::nullopt)
        formats.push_back(std::move(*format));
    }
    std::ranges::move(Session::GenerateAs(formats, forks, sampling, answering), std::back_inserter(answers));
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

std::vector<Source> Document::Cite(std::string_view question, const Generation& answer, const Observer& observer) {
  const std::vector<Token> asked = QuestionTokens(question);
  model_.engine().vocabulary().RequireValid(answer.tokens);
  const std::vector<Token> said = answer.reasoning.empty() ? answer.tokens : model_.Tokenize(answer.text);
  if (said.empty()) return {};
  if (text_->skim)
    return OfExcerpt(Skim(std::array{std::string(question)}, observer)[0]).Cite(question, answer, observer);
  Read(observer);
  Sequence fork = *session_.sequence_;
  Drive(Prefiller(fork, observer.on_progress)
            .ReadForAnswer(text_->context, std::span(asked).first(asked.size() - 1), text_->pinned),
        observer.stop);
  std::vector<Source> sources;
  Drive(FindSources(std::move(fork), asked.back(), said, text_->layout, sources), observer.stop);
  return sources;
}

std::string Document::SourcesPage(std::span<const CitedAnswer> answers) const {
  return kvsift::SourcesPage(text_->layout, PiecesIn(model_.engine(), text_->context), answers);
}

}  // namespace kvsift

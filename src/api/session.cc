#include "kvsift/session.h"

#include <utility>

#include "base/stopwatch.h"
#include "platform/atomic_file.h"
#include "session/admission.h"
#include "session/generate.h"
#include "session/planner.h"
#include "session/prefiller.h"
#include "session/residency.h"
#include "store/cache_file.h"

namespace kvsift {
namespace {

void Time(Rate& rate, size_t tokens, const std::function<void()>& work) {
  const Stopwatch watch;
  work();
  rate = rate + Rate{tokens, watch.seconds()};
}

/// An empty sequence first gets the model's start token.
std::vector<Token> NextTokens(const Sequence& sequence, std::string_view text) {
  RequireMayFit(*sequence.plan, text.size());
  return sequence.cache.tokens_seen() == 0 ? sequence.plan->model.TokenizePrompt(text)
                                           : sequence.plan->model.Tokenize(text);
}

}  // namespace

Session::Session(const Model& model, const Compression& compression)
    : Session(std::make_unique<Sequence>(MakePlan(model, compression))) {}

Session::Session(std::unique_ptr<Sequence> sequence) : sequence_(std::move(sequence)) {}
Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

/// A working set takes all the memory that there is, so between calls none of those that share it keeps one.
void Session::LeaveRoomForForks() const {
  if (has_forks_ && sequence_->plan->byte_limit != PagePool::kNoLimit) Residency(*sequence_).MakeRoomForForks();
}

Session Session::Fork() const {
  has_forks_ = true;
  LeaveRoomForForks();
  Session fork(std::make_unique<Sequence>(*sequence_));
  fork.has_forks_ = true;
  return fork;
}

void Session::Reading(size_t tokens, const std::function<void()>& work) {
  Sequence& sequence = *sequence_;
  const size_t before = sequence.cache.tokens_seen();
  std::vector<float> logits = sequence.logits;
  try {
    Time(timings_.prompt, tokens, work);
    LeaveRoomForForks();
  } catch (const DiskError&) {
    if (sequence.RewindLimit() > before) throw;
    sequence.Rewind(before);
    sequence.logits = std::move(logits);
    throw;
  }
}

void Session::Read(std::span<const Token> tokens, size_t pinned, const Observer& observer) {
  if (tokens.empty() && pinned == 0) return;
  Reading(tokens.size(),
          [&] { Drive(Prefiller(*sequence_, observer.on_progress).Read(tokens, pinned), observer.stop); });
}

void Session::ReadText(std::string_view text, const Observer& observer) {
  Read(NextTokens(*sequence_, text), NextTokens(*sequence_, "").size(), observer);
}

void Session::AppendText(std::string_view text, const Observer& observer) {
  Append(NextTokens(*sequence_, text), observer);
}

void Session::ReadWithQuestion(std::span<const Token> tokens, std::span<const Token> question, size_t pinned,
                               const Observer& observer) {
  Reading(tokens.size() + question.size(),
          [&] { Drive(Prefiller(*sequence_, observer.on_progress).Read(tokens, question, pinned), observer.stop); });
}

void Session::Append(std::span<const Token> tokens, const Observer& observer) {
  Reading(tokens.size(), [&] { Drive(Prefiller(*sequence_, observer.on_progress).Append(tokens), observer.stop); });
}

void Session::Force(std::span<const Token> tokens, const std::function<void(std::span<const float>)>& on_logits) {
  RequireDecodable(*sequence_, tokens);
  sequence_->MarkReply(1);
  Time(timings_.predicted, tokens.size(), [&] {
    for (const Token token : tokens) {
      Drive(Step(*sequence_, token));
      if (on_logits) on_logits(logits());
    }
    Drive(Compressor(*sequence_).Settle());
  });
  LeaveRoomForForks();
}

Generation Session::Generate(const Sampling& sampling, const Observer& observer) {
  return std::move(GenerateTogether({this, 1}, sampling, observer).front());
}

std::vector<Generation> Session::GenerateTogether(std::span<Session> sessions, const Sampling& sampling,
                                                  const Observer& observer) {
  return GenerateAs({}, sessions, sampling, observer);
}

std::vector<Generation> Session::GenerateAs(std::span<ReplyFormat> formats, std::span<Session> sessions,
                                            const Sampling& sampling, const Observer& observer) {
  const Stopwatch watch;
  std::vector<Sequence*> sequences;
  for (const Session& session : sessions) {
    sequences.push_back(session.sequence_.get());
    if (!session.ends_with_answer_) session.sequence_->MarkReply(sessions.size());
  }
  std::vector<Generation> generations = kvsift::Generate(sequences, sampling, observer, formats);
  for (size_t i = 0; i < sessions.size(); ++i) {
    Session& session = sessions[i];
    session.timings_ =
        session.timings_ + Timings{{}, {generations[i].tokens.size(), watch.seconds()}, generations[i].drafts};
    session.LeaveRoomForForks();
  }
  return generations;
}

void Session::Save(const std::string& path) const {
  AtomicFile(path).Commit([&](std::FILE* file) { WriteCacheFile(file, *sequence_, {"session"}); });
}

Session Session::Load(const Model& model, const std::string& path) { return Load(model, path, {}); }

Session Session::Load(const Model& model, const std::string& path, const Compression& room) {
  return Session(std::make_unique<Sequence>(CacheFile(path, Checks::kButCheckedPages).Load(model, room)));
}

std::span<const float> Session::logits() const { return sequence_->logits; }

Timings Session::timings() const { return timings_; }

CacheStats Session::stats() const { return sequence_->Stats(); }

KeptSets Session::kept() const { return sequence_->Kept(); }

KeptMap Session::kept_map() const {
  return {sequence_->plan->model.info().name, stats(), sequence_->Pieces(), kept(), sequence_->cache.images().tiles()};
}

}  // namespace kvsift

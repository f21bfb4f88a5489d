// Session::Generate and GenerateTogether.
#include <algorithm>
#include <deque>

#include "base/stopwatch.h"
#include "kvsift/error.h"
#include "kvsift/session.h"
#include "runtime/engine.h"
#include "runtime/sampler.h"
#include "session/sequence.h"
#include "session/text_stream.h"

namespace kvsift {
namespace {

/// One sequence's text in the making.
struct Writer {
  Writer(Sequence& continued, const Sampling& sampling)
      : sequence(continued), sampler(continued.model().engine(), sampling, continued.tokens()) {}

  /// Adds the next token to the text, or ends it.
  void Draw(const Sampling& sampling) {
    const Vocabulary& vocabulary = sequence.model().engine().vocabulary();
    if (tokens.size() == sampling.max_tokens) {
      stop = StopReason::kTokenLimit;
    } else if (sequence.IsFull()) {
      stop = StopReason::kContextFull;
    } else if (const Token token = sampler.Next(sequence.logits()); vocabulary.EndsGeneration(token)) {
      stop = StopReason::kEndOfText;
    } else {
      tokens.push_back(token);
      stream.Add(vocabulary.Piece(token));
    }
    if (stop) stream.Finish();
  }

  Sequence& sequence;
  Sampler sampler;
  TextStream stream;
  std::vector<Token> tokens;
  std::optional<StopReason> stop;
};

/// Passes on each text as it grows, once those before it have ended.
class Relay {
 public:
  void Update(const std::deque<Writer>& writers, const Observer& observer) {
    for (; current_ < writers.size(); ++current_, sent_.reset()) {
      if (!sent_ && observer.on_start) observer.on_start(current_);
      const std::string_view text = writers[current_].stream.text();
      const std::string_view news = text.substr(sent_.value_or(0));
      sent_ = text.size();
      if (observer.on_text && !news.empty()) observer.on_text(news);
      if (!writers[current_].stop) return;
    }
  }

 private:
  size_t current_ = 0;
  std::optional<size_t> sent_;
};

}  // namespace

Generation Session::Generate(const Sampling& sampling, const Observer& observer) {
  return std::move(GenerateTogether({this, 1}, sampling, observer).front());
}

std::vector<Generation> Session::GenerateTogether(std::span<Session> sessions, const Sampling& sampling,
                                                  const Observer& observer) {
  if (sessions.empty()) return {};
  const Engine& engine = sessions.front().sequence_->model().engine();
  engine.vocabulary().RequireTokenizer();
  const Stopwatch watch;
  std::deque<Writer> writers;
  for (const Session& session : sessions) {
    if (&session.sequence_->model().engine() != &engine)
      throw InputError("sessions that generate together must come from one Model.");
    if (session.logits().empty()) throw InputError("there is nothing to continue: the prompt is empty.");
    writers.emplace_back(*session.sequence_, sampling);
  }
  Relay relay;
  std::vector<Sequence*> going;
  std::vector<Token> drawn;
  do {
    going.clear();
    drawn.clear();
    for (Writer& writer : writers) {
      if (!writer.stop) writer.Draw(sampling);
      if (writer.stop) continue;
      going.push_back(&writer.sequence);
      drawn.push_back(writer.tokens.back());
    }
    relay.Update(writers, observer);
    for (size_t first = 0; first < going.size(); first += engine.pass_sequences()) {
      const size_t count = std::min(engine.pass_sequences(), going.size() - first);
      Sequence::StepTogether(std::span(going).subspan(first, count), std::span(drawn).subspan(first, count),
                             observer.stop);
    }
  } while (!going.empty());

  for (Writer& writer : writers) writer.sequence.Settle({});
  std::vector<Generation> generations;
  for (Writer& writer : writers) {
    Rate& rate = sessions[generations.size()].timings_.predicted;
    rate = rate + Rate{writer.tokens.size(), watch.seconds()};
    generations.push_back(
        {std::string(writer.stream.text()), std::move(writer.tokens), writer.stop.value_or(StopReason::kEndOfText)});
  }
  return generations;
}

}  // namespace kvsift

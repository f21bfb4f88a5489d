#include "kvsift/session.h"

#include <utility>

#include "base/stopwatch.h"
#include "runtime/engine.h"
#include "session/sequence.h"

namespace kvsift {

Session::Session(const Model& model, const Compression& compression)
    : Session(std::make_unique<Sequence>(model, ResolvePolicy(compression, model.engine().facts()))) {}

Session::Session(std::unique_ptr<Sequence> sequence) : sequence_(std::move(sequence)) {}
Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

Session Session::Fork() const { return Session(std::make_unique<Sequence>(*sequence_)); }

void Session::Read(std::span<const Token> tokens, size_t pinned, const Observer& observer) {
  if (tokens.empty() && pinned == 0) return;
  const size_t question = sequence_->policy().StandInTokens(tokens.size(), pinned);
  const size_t context = tokens.size() - question;
  ReadWithQuestion(tokens.first(context), tokens.last(question), pinned == tokens.size() ? context : pinned, observer);
}

void Session::ReadText(std::string_view text, const Observer& observer) {
  const Model& model = sequence_->model();
  sequence_->RequireMayFit(text.size());
  const std::vector<Token> tokens = sequence_->tokens().empty() ? model.TokenizePrompt(text) : model.Tokenize(text);
  Read(tokens, sequence_->tokens().empty() ? model.TokenizePrompt("").size() : 0, observer);
}

void Session::AppendText(std::string_view text, const Observer& observer) {
  const Model& model = sequence_->model();
  sequence_->RequireMayFit(text.size());
  Append(sequence_->tokens().empty() ? model.TokenizePrompt(text) : model.Tokenize(text), observer);
}

void Session::ReadWithQuestion(std::span<const Token> tokens, std::span<const Token> question, size_t pinned,
                               const Observer& observer) {
  const Stopwatch watch;
  sequence_->Read(tokens, question, pinned, observer);
  timings_.prompt = timings_.prompt + Rate{tokens.size() + question.size(), watch.seconds()};
}

void Session::Append(std::span<const Token> tokens, const Observer& observer) {
  const Stopwatch watch;
  sequence_->Append(tokens, observer);
  timings_.prompt = timings_.prompt + Rate{tokens.size(), watch.seconds()};
}

void Session::Force(std::span<const Token> tokens, const std::function<void(std::span<const float>)>& on_logits) {
  sequence_->RequireDecodable(tokens);
  const Stopwatch watch;
  for (const Token token : tokens) {
    sequence_->Step(token, {});
    if (on_logits) on_logits(logits());
  }
  sequence_->Settle({});
  timings_.predicted = timings_.predicted + Rate{tokens.size(), watch.seconds()};
}

std::span<const float> Session::logits() const { return sequence_->logits(); }

Timings Session::timings() const { return timings_; }

CacheStats Session::stats() const { return sequence_->Stats(); }

KeptSets Session::kept() const {
  const KvCache& cache = sequence_->cache();
  KeptSets kept(cache.shape().layers.size());
  for (const HeadId id : cache.head_ids()) kept[id.layer].push_back(cache.Sources(id));
  return kept;
}

KeptMap Session::kept_map() const {
  return {sequence_->model().info().name, stats(), sequence_->Pieces(), kept(), sequence_->tiles()};
}

}  // namespace kvsift

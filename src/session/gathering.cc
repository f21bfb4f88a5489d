// What a method has gathered for it before a cut: digests of the tokens read, replays, and restored entries.
#include <algorithm>

#include "base/strings.h"
#include "kvsift/error.h"
#include "methods/replay.h"
#include "runtime/engine.h"
#include "session/sequence.h"

namespace kvsift {
namespace {

/// Near the end of the context, RoPE is stretched a little rather than the pieces made shorter than this.
constexpr size_t kShortestPiece = 256;

/// A later piece is announced by this many of the tokens before it.
constexpr size_t kCueTokens = 8;

void Store(const HeadFloats& floats, const KvCache& cache, size_t layer, size_t first_token, Log& log) {
  for (size_t head = 0; head < floats.size(); ++head) {
    const HeadId id = cache.Id(layer, head);
    if (log.follows_entries) {
      log.heads[id.index].Write(HeadView(cache, id).SlotsOf({first_token, first_token}).begin, floats[head]);
    } else {
      log.heads[id.index].Add(floats[head]);
    }
  }
}

}  // namespace

Log& Sequence::LogOf(const Recorder& recorder) {
  Log& log = cache_.OpenLog(recorder.key, recorder.Sums(cache_.shape().layers[0]) == 0);
  log.end = std::max(log.end, logged_from_);
  if (recorder.reads_queries) log.end = std::max(log.end, tokens_.size() - cache_.queries().recorded());
  if (recorder.reads_inputs) log.end = std::max(log.end, tokens_.size() - cache_.inputs().recorded());
  return log;
}

size_t Sequence::RoomInWindows() {
  size_t room = kMaxTokens;
  for (const auto& recorder : policy_.method.recorders) {
    const size_t pending = tokens_.size() - LogOf(*recorder).end;
    if (recorder->reads_queries) room = std::min(room, cache_.queries().window() - pending);
    if (recorder->reads_inputs) room = std::min(room, cache_.inputs().window() - pending);
  }
  return room;
}

void Sequence::Digest(bool before_cut) {
  for (const auto& recorder : policy_.method.recorders) {
    Log& log = LogOf(*recorder);
    const TokenRange tokens{log.end, recorder->Reach({log.end, tokens_.size()}, before_cut)};
    if (tokens.size() == 0) continue;
    model_.engine().Parallel()(cache_.shape().layers.size(), [&](size_t layer) {
      Store(recorder->Record(ViewsOf(cache_, layer), tokens), cache_, layer, tokens.begin, log);
    });
    log.end = tokens.end;
  }
}

std::vector<Token> Sequence::ReplayPrompt(const Replay& replay, size_t begin) const {
  if (!replay.instructions) return {};
  const Vocabulary& vocabulary = model_.engine().vocabulary();
  const bool is_worded = !policy_.asked.replay_prefix && vocabulary.has_tokenizer();
  const std::string& words = begin == template_end_ ? replay.instructions->first : replay.instructions->later;
  std::vector<Token> prompt =
      is_worded ? vocabulary.Plain("\n\n" + words) : policy_.asked.replay_prefix.value_or(std::vector<Token>());
  const auto cue = std::span(tokens_).first(begin).last(std::min(kCueTokens, begin - template_end_));
  prompt.insert(prompt.end(), cue.begin(), cue.end());
  if (is_worded) {
    const std::vector<Token> end = turn_end_.empty() ? vocabulary.Plain("\n") : turn_end_;
    prompt.insert(prompt.end(), end.begin(), end.end());
  }
  return prompt;
}

size_t Sequence::PieceLength(const Replay& replay, size_t tokens, size_t prompt) const {
  size_t most =
      std::min(replay.piece, std::max<size_t>(1, Excess(policy_.replay_piece, Excess(prompt, kReplayPromptRoom))));
  const ModelInfo& info = model_.info();
  if (model_.engine().facts().ropes.empty()) {
    most = std::min(most, Excess(info.trained_context, ContextUsed() + prompt));
    if (most == 0)
      throw Error(Cat("the context has no room left for ", policy_.name, " to repeat the text. Use another method."));
  } else if (policy_.protects) {
    most = std::min(
        most, std::max(kShortestPiece, Excess(std::max(info.context, info.trained_context), ContextUsed() + prompt)));
  }
  // Scores are higher in a shorter piece, so the pieces are made equal.
  return policy_.protects ? DivideUp(tokens, DivideUp(tokens, most)) : std::min(tokens, most);
}

std::vector<Matrix> Sequence::ReplayPiece(const Replay& replay, TokenRange piece, std::span<const Token> tokens,
                                          const std::stop_token& stop,
                                          const std::function<void(size_t)>& on_batch) const {
  Engine& engine = model_.engine();
  const size_t batch = std::min(policy_.record_step, engine.micro_batch());
  KvCache fork = cache_;
  fork.ResizeWindows(batch, replay.weight == QueryWeight::kOverInputNorm ? batch : 0);
  std::vector<Matrix> attention;
  for (const HeadId id : fork.head_ids()) {
    attention.emplace_back(fork.shape().layers[id.layer].group, HeadView(fork, id).SlotsOf(piece).size());
  }
  std::vector<float> logits;
  for (size_t done = 0; done < tokens.size();) {
    if (stop.stop_requested()) throw Cancelled();
    const ReplayPass pass{
        piece, {tokens_.size(), tokens_.size() + tokens.size()}, std::min(batch, tokens.size() - done)};
    const int32_t position = next_position_ + static_cast<int32_t>(done);
    fork.Extend(pass.tokens, position, {.windows = true});
    engine.Forward(fork, tokens.subspan(done, pass.tokens), position, stop, logits);
    engine.Parallel()(attention.size(),
                      [&](size_t i) { TallyReplay(replay, pass, HeadView(fork, fork.head_ids()[i]), attention[i]); });
    done += pass.tokens;
    on_batch(done);
  }
  return attention;
}

void Sequence::RunReplay(const Replay& replay, const Cut& cut, const Observer& observer) {
  Log& log = cache_.OpenLog(replay.key, true);
  log.end = std::max({log.end, logged_from_, replay.instructions ? template_end_ : 0});
  const TokenRange whole{log.end, tokens_.size()};
  if ((cut.bounds_memory || cut.moment == Moment::kDecoding) && whole.size() < std::min(kLeastReplay, cut.keep / 4))
    return;
  while (log.end < whole.end) {
    std::vector<Token> tokens = ReplayPrompt(replay, log.end);
    const TokenRange piece{log.end, log.end + PieceLength(replay, whole.end - log.end, tokens.size())};
    tokens.insert(tokens.end(), &tokens_[piece.begin], tokens_.data() + piece.end);
    std::vector<Matrix> attention = ReplayPiece(replay, piece, tokens, observer.stop, [&](size_t done) {
      if (observer.on_progress)
        observer.on_progress(piece.begin - whole.begin + done * piece.size() / tokens.size(), whole.size());
    });
    model_.engine().Parallel()(cache_.shape().layers.size(), [&](size_t layer) {
      Store(replay.finish(ViewsOf(cache_, layer), piece, LayerOf(std::span(attention), cache_, layer)), cache_, layer,
            piece.begin, log);
    });
    log.end = piece.end;
  }
}

void Sequence::Gather(const Method& method, const Cut& cut, const Observer& observer) {
  cache_.Widen();
  Digest(true);
  for (const auto& replay : method.replays) RunReplay(*replay, cut, observer);
}

size_t Sequence::Restore(const Restoration& restoration, const std::stop_token& stop) {
  const size_t count = restoration.embeddings.rows();
  RequireContextRoom(count);
  tokens_.reserve(tokens_.size() + count);
  cache_.Extend(count, next_position_, {});
  try {
    model_.engine().ForwardAdapted(cache_, restoration, next_position_, stop);
  } catch (...) {
    cache_.Retract(count);
    throw;
  }
  // They stand for no token, so the last one takes their places in the history.
  tokens_.resize(tokens_.size() + count, Token{tokens_.back()});
  next_position_ += static_cast<int32_t>(count);
  pinned_.push_back({tokens_.size() - count, tokens_.size()});
  for (const auto& replay : policy_.method.replays) cache_.OpenLog(replay->key, true).end = tokens_.size();
  return count;
}

void Sequence::DropLogs() {
  cache_.DropLogs([](const std::string& /*key*/) { return true; });
  logged_from_ = tokens_.size();
}

}  // namespace kvsift

// When the text is read again for a method that scores by a replay: all at a cut, or beside the decode steps before it.
#include <algorithm>
#include <iterator>
#include <utility>

#include "base/strings.h"
#include "kvsift/error.h"
#include "runtime/engine.h"
#include "session/sequence.h"

namespace kvsift {
namespace {

/// Near the end of the context, RoPE is stretched a little rather than the pieces made shorter than this.
constexpr size_t kShortestPiece = 256;

/// A later piece is announced by this many of the tokens before it.
constexpr size_t kCueTokens = 8;

}  // namespace

std::vector<Token> Sequence::ReplayPrompt(const Replay& replay, size_t begin) const {
  if (!replay.instructions) return {};
  const Vocabulary& vocabulary = model_.engine().vocabulary();
  const bool is_worded = !policy_.asked.replay_prefix && vocabulary.has_tokenizer();
  const std::string& words = begin == template_end_ ? replay.instructions->first : replay.instructions->later;
  std::vector<Token> prompt =
      is_worded ? vocabulary.Plain("\n\n" + words) : policy_.asked.replay_prefix.value_or(std::vector<Token>());
  const auto cue = std::span(tokens_).first(begin).last(std::min(kCueTokens, begin - template_end_));
  std::ranges::remove_copy_if(cue, std::back_inserter(prompt), ImageParts::IsPatch);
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

TokenRange Sequence::Unreplayed(const Replay& replay) {
  Log& log = cache_.OpenLog(replay.key, true);
  log.end = std::max({log.end, logged_from_, replay.instructions ? template_end_ : 0});
  // The template's prefix may not all have been read yet.
  return {std::min(log.end, tokens_.size()), tokens_.size()};
}

PieceReplay Sequence::StartReplay(const std::shared_ptr<const Replay>& replay) {
  const TokenRange left = Unreplayed(*replay);
  std::vector<Token> tokens = ReplayPrompt(*replay, left.begin);
  const TokenRange piece{left.begin, left.begin + PieceLength(*replay, left.size(), tokens.size())};
  tokens.insert(tokens.end(), &tokens_[piece.begin], tokens_.data() + piece.end);
  const size_t batch = std::min(policy_.record_step, model_.engine().micro_batch());
  return {replay, piece, std::move(tokens), images_, cache_, next_position_, batch};
}

void Sequence::FinishReplay(PieceReplay replaying, const Observer& observer) {
  Engine& engine = model_.engine();
  while (replaying.remaining() > 0) {
    if (observer.stop.stop_requested()) throw Cancelled();
    engine.Forward(replaying.Open(replaying.remaining()), observer.stop);
    replaying.Tally(engine.Parallel());
    if (observer.on_progress) observer.on_progress(replaying.done(), replaying.done() + replaying.remaining());
  }
  const Replay& replay = replaying.replay();
  const TokenRange piece = replaying.piece();
  std::vector<Matrix> attention = replaying.TakeAttention();
  Log& log = cache_.OpenLog(replay.key, true);
  engine.Parallel()(cache_.shape().layers.size(), [&](size_t layer) {
    Store(replay.finish(ViewsOf(cache_, layer), piece, LayerOf(std::span(attention), cache_, layer)), layer,
          piece.begin, log);
  });
  log.end = piece.end;
}

void Sequence::RunReplays(const Method& method, const Cut& cut, const Observer& observer) {
  if (auto begun = std::exchange(replaying_, std::nullopt)) FinishReplay(std::move(*begun), {.stop = observer.stop});
  const bool is_decoding = cut.moment == Moment::kDecoding;
  size_t least = cut.bounds_memory || is_decoding ? LeastReplay(cut.keep) : 0;
  // What became due since the last cut is left to the steps after this one.
  if (is_decoding && policy_.SpreadsReplays()) least += policy_.interval;
  for (const auto& replay : method.replays) {
    const TokenRange whole = Unreplayed(*replay);
    while (whole.size() >= least && Unreplayed(*replay).size() > 0) {
      PieceReplay replaying = StartReplay(replay);
      const auto report = [&, piece = replaying.piece()](size_t done, size_t total) {
        if (observer.on_progress)
          observer.on_progress(piece.begin - whole.begin + done * piece.size() / total, whole.size());
      };
      FinishReplay(std::move(replaying), {.on_progress = report, .stop = observer.stop});
    }
  }
}

std::optional<ForwardShare> Sequence::OpenReplayShare(size_t most_tokens) {
  if (!policy_.SpreadsReplays()) return std::nullopt;
  const size_t budget = policy_.budget.value_or(0);
  const size_t interval = policy_.interval;
  // To the next cut that has something to evict.
  size_t steps = interval - std::min(passes_since_cut_, interval - 1);
  steps += RoundUp(Excess(budget + 1, cache_.mean_entries() + steps), interval);
  size_t backlog = 0;
  for (const auto& replay : policy_.method.At(Moment::kDecoding).replays) {
    const size_t waiting = Unreplayed(*replay).size();
    const bool is_due = waiting > 0 && waiting + std::min(steps, interval) >= LeastReplay(budget) + interval;
    // No sooner than two tokens a step call for, since the text may end before any cut.
    if (!replaying_ && is_due && steps <= std::max(interval, waiting / 2)) replaying_ = StartReplay(replay);
    const size_t later =
        waiting - (replaying_ && &replaying_->replay() == replay.get() ? replaying_->piece().size() : 0);
    if (later >= LeastReplay(budget)) backlog += later + later / 4;
  }
  // Patches cannot share a pass with tokens, so they wait for the cut.
  if (!replaying_ || replaying_->is_at_image()) return std::nullopt;
  return replaying_->Open(std::min(most_tokens, DivideUp(replaying_->remaining() + backlog, steps)));
}

void Sequence::CloseReplayShare() {
  if (!replaying_ || !replaying_->is_open()) return;
  replaying_->Tally(model_.engine().Parallel());
  if (replaying_->remaining() > 0) return;
  if (auto whole = std::exchange(replaying_, std::nullopt)) FinishReplay(std::move(*whole), {});
}

}  // namespace kvsift

#include "session/replay/piece_replay.h"

#include <iterator>
#include <utility>

#include "base/strings.h"

namespace kvsift {
namespace {

/// Near the end of the context, RoPE is stretched a little rather than the pieces made shorter than this.
constexpr size_t kShortestPiece = 256;

/// A later piece is announced by this many of the tokens before it.
constexpr size_t kCueTokens = 8;

/// `before` are the tokens up to the piece.
std::vector<Token> RequestToRepeat(const Plan& plan, const Replay& replay, std::span<const Token> before,
                                   const TextFrame& frame) {
  if (!replay.instructions) return {};
  const Vocabulary& vocabulary = plan.engine().vocabulary();
  const bool is_worded = !plan.asked.replay_prefix && vocabulary.has_tokenizer();
  const std::string& words =
      before.size() == frame.text_start ? replay.instructions->first : replay.instructions->later;
  std::vector<Token> prompt =
      is_worded ? vocabulary.Plain("\n\n" + words) : plan.asked.replay_prefix.value_or(std::vector<Token>());
  const auto cue = before.last(std::min(kCueTokens, before.size() - frame.text_start));
  std::ranges::remove_copy_if(cue, std::back_inserter(prompt), ImageParts::IsPatch);
  if (is_worded)
    std::ranges::copy(frame.turn_end.empty() ? vocabulary.Plain("\n") : frame.turn_end, std::back_inserter(prompt));
  return prompt;
}

size_t PieceLength(const Plan& plan, const Replay& replay, size_t tokens, size_t prompt, size_t context_used) {
  size_t most = std::min(
      replay.piece, std::max<size_t>(1, SaturatingSub(plan.replay_piece, SaturatingSub(prompt, kReplayPromptRoom))));
  const size_t trained = plan.model.info().trained_context;
  if (plan.shape.ropes.empty()) {
    most = std::min(most, SaturatingSub(trained, context_used + prompt));
    if (most == 0)
      throw Error(Cat("the context has no room left for ", plan.name, " to repeat the text. Use another method."));
  } else if (plan.conventions.evens_out_work) {
    most = std::min(most,
                    std::max(kShortestPiece, SaturatingSub(std::max(plan.context(), trained), context_used + prompt)));
  }
  // Scores are higher in a shorter piece, so the pieces are made equal.
  return plan.conventions.evens_out_work ? DivideUp(tokens, DivideUp(tokens, most)) : std::min(tokens, most);
}

/// The entries that share the softmax. `copy` is the piece's copy and what precedes it, at its full length.
HeadView Rivals(const Replay& replay, TokenRange piece, TokenRange copy, const HeadView& head) {
  if (!replay.sinks) return head;
  Slots slots;
  for (const TokenRange tokens : {TokenRange{0, std::min(*replay.sinks, piece.begin)}, piece, copy})
    std::ranges::copy(SlotsIn(head.SlotsOf(tokens)), std::back_inserter(slots));
  return head.Subset(std::move(slots));
}

}  // namespace

PieceReplay::PieceReplay(const Plan& plan, const TokenCache& cache, std::shared_ptr<const Replay> replay,
                         TokenRange waiting, const TextFrame& frame)
    : replay_(std::move(replay)),
      fork_(cache.WithoutFull()),
      tokens_(RequestToRepeat(plan, *replay_, std::span(fork_.tokens()).first(waiting.begin), frame)),
      piece_{waiting.begin,
             waiting.begin + PieceLength(plan, *replay_, waiting.size(), tokens_.size(), fork_.context_used())} {
  tokens_.insert(tokens_.end(), &fork_.tokens()[piece_.begin], fork_.tokens().data() + piece_.end);
  const size_t batch = std::min(plan.record_step, plan.engine().micro_batch());
  fork_.heads().signals().ResizeRings(batch, replay_->weight == QueryWeight::kOverInputNorm ? batch : 0);
  for (const HeadId id : fork_.heads().head_ids())
    attention_.emplace_back(fork_.shape().layers[id.layer].group, HeadView(fork_.heads(), id).SlotsOf(piece_).size());
}

BatchItem PieceReplay::Open(size_t most) {
  most = std::min({most, remaining(), fork_.heads().signals().queries.capacity()});
  open_ = fork_.images().Batch(std::span(tokens_).subspan(done_, most), most);
  fork_.Append(std::span(tokens_).subspan(done_, open_), {.rings = true});
  return {&fork_, open_};
}

void PieceReplay::Tally(const ParallelFor& parallel) {
  const size_t first = fork_.tokens_seen() - done_ - open_;
  const float share = static_cast<float>(open_) / static_cast<float>(tokens_.size());
  parallel(attention_.size(), [&](size_t index) {
    const HeadView rivals =
        Rivals(*replay_, piece_, {first, first + tokens_.size()}, {fork_.heads(), fork_.heads().head_ids()[index]});
    const SlotRange piece = rivals.SlotsOf(piece_);
    std::vector<float> weights(rivals.size());
    for (size_t member = 0; member < attention_[index].rows(); ++member) {
      rivals.RecentAttention({open_, member, replay_->weight, replay_->takes_maximum}, weights);
      const std::span<float> total = attention_[index][member];
      for (size_t i = 0; i < piece.size(); ++i) {
        const float weight = weights[piece.begin + i];
        total[i] = replay_->takes_maximum ? std::max(total[i], weight) : total[i] + share * weight;
      }
    }
  });
  done_ += std::exchange(open_, 0);
}

std::vector<Matrix> PieceReplay::TakeAttention() {
  const TokenCache freed = std::move(fork_);
  return std::move(attention_);
}

}  // namespace kvsift

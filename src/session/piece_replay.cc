#include "session/piece_replay.h"

#include <algorithm>
#include <utility>

#include "methods/replay.h"

namespace kvsift {

PieceReplay::PieceReplay(std::shared_ptr<const Replay> replay, TokenRange piece, std::vector<Token> tokens,
                         ImageParts images, KvCache fork, int32_t first_position, size_t batch)
    : replay_(std::move(replay)),
      piece_(piece),
      tokens_(std::move(tokens)),
      images_(std::move(images)),
      fork_(std::move(fork)),
      next_position_(first_position) {
  fork_.ResizeWindows(batch, replay_->weight == QueryWeight::kOverInputNorm ? batch : 0);
  // Or the sequence, which goes on, would have to copy them.
  fork_.DropNotes();
  for (const HeadId id : fork_.head_ids()) {
    attention_.emplace_back(fork_.shape().layers[id.layer].group, HeadView(fork_, id).SlotsOf(piece).size());
  }
}

ForwardShare PieceReplay::Open(size_t most) {
  most = std::min({most, remaining(), fork_.queries().window()});
  open_ = images_.Batch(std::span(tokens_).subspan(done_, most), most);
  const auto batch = std::span(tokens_).subspan(done_, open_);
  images_.Extend(fork_, batch, next_position_, {.windows = true});
  return {&fork_, batch, std::exchange(next_position_, next_position_ + images_.Positions(batch)), nullptr, &images_};
}

void PieceReplay::Tally(const ParallelFor& parallel) {
  const size_t first = fork_.tokens_seen() - done_ - open_;
  const ReplayPass pass{piece_, {first, first + tokens_.size()}, open_};
  parallel(attention_.size(),
           [&](size_t i) { TallyReplay(*replay_, pass, HeadView(fork_, fork_.head_ids()[i]), attention_[i]); });
  done_ += std::exchange(open_, 0);
}

std::vector<Matrix> PieceReplay::TakeAttention() {
  const KvCache freed = std::move(fork_);
  return std::move(attention_);
}

}  // namespace kvsift

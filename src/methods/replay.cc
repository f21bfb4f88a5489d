#include "methods/replay.h"

#include <algorithm>

namespace kvsift {
namespace {

/// The entries that share the softmax.
HeadView Rivals(const Replay& replay, const ReplayPass& pass, const HeadView& head) {
  if (!replay.sinks) return head;
  std::vector<uint32_t> slots;
  for (const TokenRange tokens :
       {TokenRange{0, std::min(*replay.sinks, pass.piece.begin)}, pass.piece, pass.replayed}) {
    const SlotRange held = head.SlotsOf(tokens);
    for (size_t slot = held.begin; slot < held.end; ++slot) slots.push_back(slot);
  }
  return head.Subset(std::move(slots));
}

}  // namespace

void TallyReplay(const Replay& replay, const ReplayPass& pass, const HeadView& head, Matrix& attention) {
  const HeadView rivals = Rivals(replay, pass, head);
  const SlotRange piece = rivals.SlotsOf(pass.piece);
  const float share = static_cast<float>(pass.tokens) / static_cast<float>(pass.replayed.size());
  std::vector<float> weights(rivals.size());
  for (size_t member = 0; member < attention.rows(); ++member) {
    rivals.RecentAttention({pass.tokens, member, replay.weight, replay.takes_maximum}, weights);
    const std::span<float> total = attention[member];
    for (size_t i = 0; i < piece.size(); ++i) {
      const float weight = weights[piece.begin + i];
      total[i] = replay.takes_maximum ? std::max(total[i], weight) : total[i] + share * weight;
    }
  }
}

}  // namespace kvsift

#include "session/sizing.h"

#include <algorithm>
#include <ranges>

#include "base/strings.h"
#include "kvsift/bytes.h"
#include "kvsift/error.h"
#include "methods/arguments.h"

namespace kvsift {
namespace {

constexpr size_t kDefaultChunk = 512;
constexpr size_t kAnswerRoom = 256;

size_t ReplayWindowBytes(const Policy& policy) {
  const bool reads_inputs = std::ranges::count(policy.method.replays, QueryWeight::kOverInputNorm, &Replay::weight) > 0;
  return policy.shape.WindowBytes(policy.record_step, reads_inputs ? policy.record_step : 0);
}

/// The most that logs and replays take beside these mean entries per head.
size_t GatheringBytes(const Policy& policy, size_t entries) {
  const Method& method = policy.method;
  size_t floats = 0;
  for (const LayerShape& layer : policy.shape.layers) {
    floats += layer.kv_heads * method.replays.size() * (entries + kLogPageFloats);
    for (const auto& recorder : method.recorders) {
      floats += layer.kv_heads * ((recorder->Sums(layer) > 0 ? recorder->Sums(layer) : entries) + kLogPageFloats);
    }
  }
  const size_t prompt_bytes = DivideUp(kReplayPromptRoom * policy.shape.BytesAtMost(entries), entries);
  return floats * sizeof(float) + (method.replays.empty() ? 0 : prompt_bytes + ReplayWindowBytes(policy));
}

/// A chunk's replay takes as much room as the chunk, so the two share the room of one.
void ShareChunkWithReplay(Policy& policy) {
  if (policy.method.replays.empty() || policy.chunk == 0) return;
  if (policy.budget) {
    // A byte limit has counted the rest already.
    const size_t window = ReplayWindowBytes(policy) * kPageEntries / policy.shape.page_row_bytes();
    const size_t room = Excess(policy.chunk, policy.asked.budget ? kReplayPromptRoom + window : 0);
    policy.chunk = std::max<size_t>({room / 2, policy.chunk / 4, 1});
  }
  // A tiny chunk would make pieces that are mostly the request to repeat them.
  policy.replay_piece =
      std::max(policy.chunk, policy.asked.kv_memory ? Excess(policy.answer_room, policy.chunk) : kLeastReplay);
}

/// Divides the entries that fit in a byte limit between the budget and the room above it.
struct Division {
  size_t budget;
  size_t room;
};

Division Divide(size_t entries, std::optional<size_t> chunk) {
  const size_t least = std::min(kAnswerRoom, entries / 2);
  const size_t room = std::max(least, chunk.value_or(std::min(entries / 4, kDefaultChunk)));
  return {Excess(entries, room), room};
}

void FitToBytes(size_t limit, std::optional<size_t> chunk, Policy& policy) {
  // A fork copies the last page of every head, and renumbering may copy the first.
  const size_t copies = (policy.method.renumbers || policy.is_endless ? 2 : 1) * kPageEntries;
  const auto bytes_for = [&](size_t entries) {
    return policy.shape.BytesAtMost(entries + copies) + GatheringBytes(policy, entries + copies) +
           policy.shape.BoundedBytesAtMost();
  };
  const auto sizes = std::views::iota(uint32_t{1}, uint32_t{2 * kMaxCount});
  const size_t entries = *std::ranges::partition_point(sizes, [&](size_t n) { return bytes_for(n) <= limit; }) - 1;
  const size_t needed = ProtectedEntries(policy.method, 0);
  const Division division = Divide(entries, chunk);
  if (division.budget < needed) {
    const size_t least =
        *std::ranges::partition_point(sizes, [&](size_t n) { return Divide(n, chunk).budget < needed; });
    throw InputError(Cat("--kv-memory ", FormatBytes(limit), " is too little memory: ", policy.name,
                         " needs more than ", FormatBytes(bytes_for(least)), " on this model",
                         chunk ? " with this --chunk." : "."));
  }
  policy.budget = division.budget;
  policy.answer_room = division.room;
  policy.chunk = chunk.value_or(std::max<size_t>(division.room, 1));
}

}  // namespace

size_t ProtectedEntries(const Method& method, size_t pinned) {
  const Method& later = method.At(Moment::kDecoding);
  return std::max({pinned, method.sinks, later.sinks}) + std::max<size_t>({method.recent, later.recent, 1}) +
         (method.restoration ? method.restoration->embeddings.rows() : 0);
}

size_t PeakEntries(const Policy& policy, size_t held, size_t tokens, std::optional<size_t> keep) {
  if (!keep || *keep == kKeepAll || policy.chunk == 0) return held + tokens;
  return std::min(held + tokens, std::max({*keep, held, policy.method.prune_after}) + policy.chunk);
}

size_t ReplayedEntries(const Policy& policy, size_t tokens, std::optional<size_t> keep) {
  size_t most = 0;
  for (const auto& replay : policy.method.replays) most = std::max(most, replay->piece);
  return keep ? std::min({most, policy.replay_piece, tokens}) : 0;
}

size_t PeakBytes(const Policy& policy, size_t seen, size_t held, size_t tokens, size_t steps) {
  std::optional<size_t> keep = policy.KeepAfterReading(seen + tokens);
  if (policy.budget ? held + tokens + steps <= *policy.budget : tokens == 0) keep.reset();
  size_t entries = PeakEntries(policy, held, tokens, keep) + ReplayedEntries(policy, seen + tokens, keep);
  const size_t after = std::min(held + tokens, keep.value_or(kKeepAll)) + steps;
  if (!policy.budget || after <= *policy.budget) entries = std::max(entries, after);
  if (policy.budget && keep)
    entries = std::max(entries, *keep + policy.interval + ReplayedEntries(policy, *keep, keep));
  entries += kPageEntries;
  const size_t bytes =
      policy.shape.BytesAtMost(entries) + (keep ? GatheringBytes(policy, entries) : 0) +
      policy.shape.BoundedBytesAtMost(seen + tokens + steps + ReplayedEntries(policy, seen + tokens, keep));
  // Such a policy was sized to fit.
  return policy.budget ? std::min(bytes, policy.byte_limit) : bytes;
}

void ResolveSize(Policy& policy) {
  const Compression& asked = policy.asked;
  const Schedule& schedule = policy.method.schedule;
  const std::optional<size_t> chunk = schedule.is_one_shot ? 0 : asked.chunk;
  if (chunk != 0) policy.byte_limit = asked.kv_memory.value_or(PagePool::kNoLimit);
  if (!policy.method.scorer) return;
  if (asked.kv_memory) {
    FitToBytes(*asked.kv_memory, chunk, policy);
  } else if (asked.budget) {
    policy.budget = asked.budget;
    policy.chunk = chunk.value_or(kDefaultChunk);
    policy.answer_room = std::max(policy.chunk, kAnswerRoom);
  } else {
    const double ratio =
        asked.ratio.value_or(schedule.own_ratio.value_or(policy.protects ? schedule.default_ratio : 0));
    if (ratio > 0) policy.ratio = ratio;
    policy.chunk = chunk.value_or(schedule.default_chunk);
  }
  ShareChunkWithReplay(policy);
  policy.interval = policy.IntervalFor(policy.budget.value_or(0));
  policy.RequireRoomFor(0);
}

}  // namespace kvsift

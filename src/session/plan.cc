#include "session/plan.h"

#include <algorithm>

#include "base/strings.h"
#include "kvsift/error.h"

namespace kvsift {
namespace {

constexpr size_t kMaxDecodeInterval = 64;

}  // namespace

bool Plan::StaggersCuts() const {
  // A replay's fork lives from cut to cut; one in between would make it keep a copy of the cache.
  return conventions.spreads_cuts && method.At(Moment::kDecoding).CutsLayersApart() && !Rereads(Moment::kDecoding);
}

bool Plan::ExtendsContext() const {
  const bool cuts_every_head = budget || (ratio && !method.gate && method.protection.layers.empty());
  return is_endless() || (method.Renumbers() && cuts_every_head && chunk > 0);
}

std::optional<size_t> Plan::KeepByRatio(size_t tokens) const {
  if (!ratio || tokens < conventions.min_tokens) return std::nullopt;
  return KeptCount(tokens, *ratio, method.schedule.rounding);
}

std::optional<size_t> Plan::KeepAfterReading(size_t tokens) const {
  if (budget) return budget;
  if (!method.HasOwnRule()) return KeepByRatio(tokens);
  if (WaitsForDecode() || (!method.gate && tokens < conventions.min_tokens)) return std::nullopt;
  return ratio ? KeepByRatio(tokens) : kKeepAll;
}

size_t Plan::IntervalFor(size_t entries) const {
  // A cut moves most of a head, and one that scores with many queries costs several times more.
  const bool is_slow =
      method.needs.queries > 1 || method.needs.is_costly || !method.needs.recorders.empty() || Rereads();
  const bool is_threshold = method.schedule.has_own_rule && !budget;
  if (is_threshold && !conventions.evens_out_work) return 1;
  size_t steps = std::clamp<size_t>(entries / (is_slow || is_threshold ? 16 : 128), 1, kMaxDecodeInterval);
  // Each round then replays the one before, so every step does the same work.
  if (SpreadsReplays()) steps = std::max<size_t>(LeastReplay(entries), 1);
  return chunk > 0 ? std::min(steps, chunk) : steps;
}

size_t Plan::StandInTokens(size_t tokens, size_t pinned) const {
  const size_t room = std::min(SaturatingSub(tokens, pinned), budget.value_or(tokens));
  return std::min({method.schedule.question_tokens, std::max<size_t>(room / 2, 1), tokens});
}

size_t Plan::ProtectedEntries(size_t pinned) const {
  const Protection& first = method.protection;
  const Protection& later = method.At(Moment::kDecoding).protection;
  return std::max({pinned, first.sinks, later.sinks}) + std::max<size_t>({first.recent, later.recent, 1}) +
         (method.restoration ? method.restoration->embeddings.rows() : 0);
}

void Plan::RequireRoomFor(size_t pinned) const {
  const size_t needed = ProtectedEntries(pinned);
  const Schedule& later = method.At(Moment::kDecoding).schedule;
  const bool is_periodic = decode_rule() == DecodeRule::kPeriodic && !later.target_ratio;
  const size_t size = is_periodic ? later.target : budget.value_or(needed);
  if (size >= needed) return;
  throw InputError(Cat("a budget of ", size, " entries cannot hold the ", needed, " that ", name,
                       pinned > 0 ? " and the pinned prefix protect" : " protects", ". Raise ",
                       is_periodic ? "target_size" : SizeFlag(), "."));
}

size_t Plan::ReplayRingBytes() const {
  const bool reads_inputs = std::ranges::count(method.needs.replays, QueryWeight::kOverInputNorm, &Replay::weight) > 0;
  return shape.RingBytes(record_step, reads_inputs ? record_step : 0);
}

size_t Plan::BytesFor(size_t entries, size_t tokens, bool cuts) const {
  size_t bytes = shape.BytesAtMost(entries, tokens) + BytesBesideHeads(entries);
  if (!cuts) return bytes;
  for (const LayerShape& layer : shape.layers) {
    size_t floats = method.needs.replays.size() * (entries + kTableFloatsPerPage);
    for (const auto& recorder : method.needs.recorders)
      floats += (recorder->Sums(layer) > 0 ? recorder->Sums(layer) : entries) + kTableFloatsPerPage;
    bytes += layer.kv_heads * floats * sizeof(float);
  }
  if (Rereads()) bytes += DivideUp(kReplayPromptRoom * shape.BytesAtMost(entries, {}), entries) + ReplayRingBytes();
  return bytes;
}

Peak Plan::PeakOfHeads(const Work& work) const {
  const auto [seen, held, tokens, steps, is_document] = work;
  std::optional<size_t> keep = is_document ? KeepAfterReading(seen + tokens) : budget;
  if (budget ? held + tokens + steps <= *budget : tokens == 0) keep.reset();
  size_t piece = 0;
  for (const auto& replay : method.needs.replays)
    piece = std::max(piece, keep ? std::min(replay->piece, replay_piece) : 0);
  size_t own = held + tokens;
  if (keep && *keep != kKeepAll && chunk > 0)
    own = std::min(own, std::max({*keep, held, method.schedule.prune_after}) + chunk);
  const size_t replayed = std::min(piece, seen + tokens);
  size_t entries = own + replayed;
  const size_t after = std::min(held + tokens, keep.value_or(kKeepAll)) + steps;
  if (!budget || after <= *budget) entries = std::max(entries, after);
  if (budget && keep) entries = std::max(entries, *keep + interval + std::min(piece, *keep));
  const size_t most = BytesFor(entries + kPageEntries, seen + tokens + steps + replayed, keep.has_value());
  // A budget was sized to fit the limit.
  return {own, entries * shape.page_row_bytes() / kPageEntries, entries * shape.page_row_bytes(true) / kPageEntries,
          budget ? std::min(most, byte_limit) : most, 0};
}

}  // namespace kvsift

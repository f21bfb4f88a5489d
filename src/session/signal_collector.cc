#include "session/signal_collector.h"

#include <utility>

namespace kvsift {
namespace {

/// Records what `measure` makes of each layer's heads, for these tokens.
template <typename Measure>
void Tabulate(const Plan& plan, const TokenCache& cache, TokenRange tokens, SignalTable& table,
              const Measure& measure) {
  plan.engine().Parallel()(cache.shape().layers.size(), [&](size_t layer) {
    const std::vector<HeadView> heads = ViewsOf(cache.heads(), layer);
    const HeadFloats floats = measure(heads);
    for (size_t head = 0; head < floats.size(); ++head)
      table.Record(cache.heads().Id(layer, head).index, heads[head].SlotsOf(tokens).begin, floats[head]);
  });
  table.end = tokens.end;
}

}  // namespace

Passes SignalCollector::Finish(const Plan& plan, TokenCache& cache, PieceReplay& replaying, Progress on_progress) {
  while (replaying.remaining() > 0) {
    const BatchItem item = replaying.Open(replaying.remaining());
    co_yield ForwardPass{&plan.engine(), {&item, 1}};
    replaying.Tally(plan.engine().Parallel());
    if (on_progress) on_progress(replaying.done(), replaying.done() + replaying.remaining());
  }
  replay_peak_bytes = std::max(replay_peak_bytes, replaying.bytes());
  const Replay& replay = replaying.replay();
  std::vector<Matrix> attention = replaying.TakeAttention();
  Tabulate(plan, cache, replaying.piece(), cache.heads().signals().OpenTable(replay.key, true),
           [&](std::span<const HeadView> heads) {
             return replay.finish(heads, replaying.piece(),
                                  LayerOf(std::span(attention), cache.heads(), heads[0].layer()));
           });
}

SignalTable& SignalCollector::TableOf(const Recorder& recorder, TokenCache& cache) const {
  SignalStore& store = cache.heads().signals();
  SignalTable& table = store.OpenTable(recorder.key, recorder.Sums(cache.shape().layers[0]) == 0);
  table.end = std::max(table.end, gathered_from_);
  if (recorder.reads_queries) table.end = std::max(table.end, cache.tokens_seen() - store.queries.recorded());
  if (recorder.reads_inputs) table.end = std::max(table.end, cache.tokens_seen() - store.inputs.recorded());
  return table;
}

size_t SignalCollector::MakeRoomInRings(const Plan& plan, TokenCache& cache, size_t tokens) const {
  const auto room = [&] {
    size_t least = tokens;
    for (const auto& recorder : plan.method.needs.recorders) {
      const size_t pending = cache.tokens_seen() - TableOf(*recorder, cache).end;
      if (recorder->reads_queries) least = std::min(least, cache.heads().signals().queries.capacity() - pending);
      if (recorder->reads_inputs) least = std::min(least, cache.heads().signals().inputs.capacity() - pending);
    }
    return least;
  };
  if (room() < tokens) Digest(plan, cache, false);
  return room();
}

void SignalCollector::Digest(const Plan& plan, TokenCache& cache, bool before_cut) const {
  for (const auto& recorder : plan.method.needs.recorders) {
    SignalTable& table = TableOf(*recorder, cache);
    const TokenRange tokens{table.end, recorder->Reach({table.end, cache.tokens_seen()}, before_cut)};
    if (tokens.size() > 0)
      Tabulate(plan, cache, tokens, table,
               [&](std::span<const HeadView> heads) { return recorder->Record(heads, tokens); });
  }
}

TokenRange SignalCollector::Unreplayed(const Replay& replay, TokenCache& cache) const {
  SignalTable& table = cache.heads().signals().OpenTable(replay.key, true);
  table.end = std::max({table.end, gathered_from_, replay.instructions ? frame.text_start : 0});
  // The template's prefix may not all have been read yet.
  return {std::min(table.end, cache.tokens_seen()), cache.tokens_seen()};
}

Passes SignalCollector::Gather(const Plan& plan, TokenCache& cache, const Needs& needs, const Cut& cut,
                               Progress on_progress) {
  cache.heads().Widen();
  Digest(plan, cache);
  if (auto begun = std::exchange(replaying_, std::nullopt)) co_yield Finish(plan, cache, *begun, {});
  const bool is_decoding = cut.moment == Moment::kDecoding;
  size_t least = cut.bounds_memory || is_decoding ? LeastReplay(cut.keep) : 0;
  // What became due since the last cut is left to the steps after this one.
  if (is_decoding && plan.SpreadsReplays()) least += plan.interval;
  for (const auto& replay : needs.replays) {
    const TokenRange whole = Unreplayed(*replay, cache);
    while (whole.size() >= least && Unreplayed(*replay, cache).size() > 0) {
      PieceReplay replaying(plan, cache, replay, Unreplayed(*replay, cache), frame);
      const auto report = [&, piece = replaying.piece()](size_t done, size_t total) {
        if (on_progress) on_progress(piece.begin - whole.begin + done * piece.size() / total, whole.size());
      };
      co_yield Finish(plan, cache, replaying, report);
    }
  }
}

void SignalCollector::Forget(TokenCache& cache) {
  cache.heads().signals().tables.clear();
  gathered_from_ = cache.tokens_seen();
  Interrupt();
}

size_t SignalCollector::StartTurn(const Plan& plan, TokenCache& cache) {
  if (plan.CutsAfterPrompt()) return 0;
  Forget(cache);
  // A replay can still judge the tokens since the last cut; a recorder has missed them.
  if (!plan.method.needs.recorders.empty()) return gathered_from_;
  gathered_from_ = cache.heads().uncut_from();
  return plan.Rereads() ? gathered_from_ : 0;
}

void SignalCollector::EndPrompt(const Plan& plan, TokenCache& cache) {
  for (const HeadId id : cache.heads().head_ids())
    cache.heads().signals().prompt_entries[id.index] = cache.heads().Pages(id).size;
  if (plan.WaitsForDecode()) return;
  plan.CutsAfterPrompt() ? Digest(plan, cache) : Forget(cache);
  cache.heads().signals().ForgetRings();
  // Only a replay reads a token again.
  size_t replayed = plan.Rereads() || plan.method.decode_stage ? cache.heads().uncut_from() : cache.tokens_seen();
  for (const auto& [key, table] : cache.heads().signals().tables) replayed = std::min(replayed, table.end);
  cache.images().Forget(std::span(cache.tokens()).first(replayed));
}

void SignalCollector::KeepOnlyFor(const Plan& plan, TokenCache& cache) {
  const Needs& needs = plan.method.needs;
  std::erase_if(cache.heads().signals().tables, [&](const auto& named) {
    return std::ranges::count(needs.recorders, named.first, &Recorder::key) +
               std::ranges::count(needs.replays, named.first, &Replay::key) ==
           0;
  });
  if (!plan.shape.has_notes) cache.heads().signals().DropNotes();
  if (needs.mass == MassOf::kLastQueries) cache.heads().signals().ResetNotes();
}

void SignalCollector::PassOverNewest(const Plan& plan, TokenCache& cache) {
  for (const auto& replay : plan.method.needs.replays)
    cache.heads().signals().OpenTable(replay->key, true).end = cache.tokens_seen();
}

std::optional<BatchItem> SignalCollector::OpenItem(const Plan& plan, TokenCache& cache, size_t passes,
                                                   size_t most_tokens) {
  if (!plan.SpreadsReplays()) return std::nullopt;
  const size_t budget = plan.budget.value_or(0);
  const size_t interval = plan.interval;
  // To the next cut that has something to evict.
  size_t steps = interval - std::min(passes, interval - 1);
  steps += RoundUp(SaturatingSub(budget + 1, cache.heads().mean_entries() + steps), interval);
  size_t backlog = 0;
  for (const auto& replay : plan.method.At(Moment::kDecoding).needs.replays) {
    const TokenRange waiting = Unreplayed(*replay, cache);
    const bool is_due =
        waiting.size() > 0 && waiting.size() + std::min(steps, interval) >= LeastReplay(budget) + interval;
    // No sooner than two tokens a step call for, since the text may end before any cut.
    if (!replaying_ && is_due && steps <= std::max(interval, waiting.size() / 2))
      replaying_.emplace(plan, cache, replay, waiting, frame);
    const size_t later =
        waiting.size() - (replaying_ && &replaying_->replay() == replay.get() ? replaying_->piece().size() : 0);
    if (later >= LeastReplay(budget)) backlog += later + later / 4;
  }
  if (!replaying_ || !replaying_->can_share_pass()) return std::nullopt;
  return replaying_->Open(std::min(most_tokens, DivideUp(replaying_->remaining() + backlog, steps)));
}

Passes SignalCollector::CloseItem(const Plan& plan, TokenCache& cache) {
  if (!replaying_ || !replaying_->is_open()) co_return;
  replaying_->Tally(plan.engine().Parallel());
  replay_peak_bytes = std::max(replay_peak_bytes, replaying_->bytes());
  if (replaying_->remaining() > 0) co_return;
  if (auto whole = std::exchange(replaying_, std::nullopt)) co_yield Finish(plan, cache, *whole, {});
}

void SignalCollector::Truncate(size_t tokens) {
  Interrupt();
  gathered_from_ = std::min(gathered_from_, tokens);
  frame.text_start = std::min(frame.text_start, tokens);
}

void SignalCollector::Save(SectionWriter& out) const {
  out.Array("turn_end", frame.turn_end);
  out.Number("text_start", frame.text_start);
  out.Number("gathered_from", gathered_from_);
}

void SignalCollector::Load(const SectionReader& in, const Plan& plan, const TokenCache& cache) {
  frame = {in.Number("text_start", kMaxTokens), in.Array<Token>("turn_end")};
  for (const Token token : frame.turn_end)
    RequireSound(token >= 0 && std::cmp_less(token, plan.model.info().vocabulary), "a token");
  gathered_from_ = in.Number("gathered_from", cache.tokens_seen());
  const auto& recorders = plan.method.needs.recorders;
  for (const auto& [key, table] : cache.heads().signals().tables) {
    const auto recorder = std::ranges::find(recorders, key, &Recorder::key);
    RequireSound(recorder == recorders.end() || table.end <= cache.tokens_seen(), "a table's end");
    for (const HeadId id : cache.heads().head_ids()) {
      const size_t sums = recorder == recorders.end() ? 0 : (*recorder)->Sums(cache.shape().layers[id.layer]);
      const size_t size = table.heads[id.index].size();
      RequireSound(table.follows_entries == (sums == 0) && (sums == 0 || size == 0 || size == sums),
                   "a table's length");
    }
  }
}

}  // namespace kvsift

#include "session/sequence.h"

#include <cmath>
#include <ranges>
#include <utility>

#include "base/strings.h"
#include "cache/spill/spill_sections.h"
#include "methods/losses.h"
#include "session/exact/spiller.h"
#include "session/planner.h"

namespace kvsift {
namespace {

std::string WhyNotExact(const Sequence& sequence, const CacheStats& stats) {
  const Plan& plan = *sequence.plan;
  if (plan.spills() || sequence.cache.is_whole()) {
    if (plan.asked.sparse_prefill > 0) return "--sparse-prefill has skipped entries, so answers are not exact.";
    return Cat(plan.name, plan.spills() ? " has left tokens unverified" : " has changed entries",
               ", so answers are not exact.");
  }
  std::string warning = LossWarning(plan.name, plan.method, std::max(stats.ratio, plan.ratio.value_or(0)));
  // Everything before an answer is pinned.
  const size_t answer = stats.tokens_seen - std::min(stats.tokens_seen, sequence.pins.CountIn());
  if (plan.answer_start && sequence.cache.mean_entries() < *plan.answer_start + answer)
    warning += Cat(" The answer outgrew its room, and forgot its own start. Raise --chunk or ", plan.SizeFlag(), ".");
  return warning;
}

}  // namespace

Sequence::Sequence(Plan made, std::shared_ptr<PagePool> pool)
    : plan(std::make_shared<Plan>(std::move(made))),
      cache(plan->shape, pool ? std::move(pool) : std::make_shared<PagePool>(plan->byte_limit)) {}

bool Sequence::IsExact() const {
  if (plan->spills() || has_guessed) return !has_guessed;
  return cache.is_whole() && !(plan->method.NarrowsKeys() && cache.uncut_from() > 0);
}

size_t Sequence::OwnPeakBytes() const {
  const size_t passing = plan->spills() && cache.spill() != nullptr ? plan->PassingBytes() : 0;
  return std::max({peak_bytes, collector.replay_peak_bytes, cache.bytes()}) + passing;
}

CacheStats Sequence::Stats() const {
  const size_t seen = cache.tokens_seen();
  const double mean = static_cast<double>(cache.entries()) / static_cast<double>(cache.head_ids().size());
  CacheStats stats{.method = plan->name,
                   .tokens_seen = seen,
                   .entries_mean = mean,
                   .ratio = seen > 0 ? 1 - mean / static_cast<double>(seen) : 0,
                   .bytes = cache.bytes(),
                   .peak_bytes = cache.pool().peak_bytes(),
                   .full_bytes = plan->engine().facts().FullBytes(seen),
                   .context_used = cache.context_used(),
                   .saw_question = plan->TakesQuestion() || plan->question_tokens > 0};
  stats.device_bytes = stats.bytes - cache.host_bytes();
  stats.exact = IsExact();
  stats.disk_read_bytes = cache.disk_read_bytes;
  if (!stats.exact) stats.warning = WhyNotExact(*this, stats);
  if (const Spill* spill = cache.spill()) {
    stats.disk_bytes = spill->bytes();
    if (SpillFile* file = spill->settings().file.get(); file && file->bytes() > 0 && file->Open()->is_in_memory())
      stats.warning += Cat(stats.exact ? "" : " ", file->Open()->name(),
                           " is itself in memory, so spilling frees none. Give a --spill-dir on a disk.");
  }
  for (size_t layer = 0; layer < cache.shape().layers.size(); ++layer) {
    const auto heads = cache.head_ids({layer, layer + 1});
    const auto streaming = std::ranges::count_if(heads, [&](HeadId id) { return gates.Streams(id.index); });
    stats.streaming_heads += streaming;
    if (streaming == std::ssize(heads)) stats.lazy_layers.push_back(layer);
  }
  return stats;
}

std::vector<std::string> Sequence::Pieces() const {
  std::vector<std::string> pieces(cache.tokens_seen());
  std::ranges::transform(cache.tokens(), pieces.begin(), [&](Token token) { return plan->engine().Shown(token); });
  return pieces;
}

PassShare Sequence::OpenPass(std::span<const Token> tokens, Recording recording, Purpose purpose) {
  // Admission cannot foresee how long the longest of ragged heads will grow.
  if (cache.context_used() + tokens.size() > plan->context())
    throw Error(Cat("the longest head has outgrown the context of ", plan->context(), ". Keep fewer entries."));
  PassShare share{&cache, tokens.size(), &logits};
  Spiller(*this).Prepare(tokens.size(), purpose, share);
  cache.Append(tokens, recording);
  peak_bytes = std::max(peak_bytes, cache.bytes());
  return share;
}

void Sequence::PinFrame(std::vector<TokenRange> ranges) {
  if (ranges.empty() || cache.tokens_seen() > ranges.back().end) return;
  collector.frame.text_start = ranges.front().end;
  if (plan->conventions.holds_pins) pins = {std::move(ranges)};
}

void Sequence::ReserveForAnswer(size_t question) {
  const size_t seen = cache.tokens_seen();
  if (plan->budget) {
    plan = std::make_shared<Plan>(PlanForAnswer(*plan, cache.mean_entries() + question));
    cache.signals().ResizeRings(0, 0);
    collector.Forget(cache);
    pins = {{{0, seen + question}}};
  } else if (plan->conventions.holds_pins) {
    pins.ranges.push_back({seen, seen + question});
  }
}

size_t Sequence::RewindLimit() const {
  if (plan->TakesQuestion()) return cache.tokens_seen();
  if (plan->spills()) return cache.BoundedLimit();
  return plan->method.needs.mass != MassOf::kNone ? cache.tokens_seen() : cache.RetractLimit();
}

void Sequence::Rewind(size_t tokens) {
  if (tokens == cache.tokens_seen()) return;
  if (plan->recalls() && cache.spill() != nullptr) working_set.Clear(cache, InTurn);
  cache.spill() != nullptr || (plan->verifies && plan->method.scorer) ? cache.Truncate(tokens)
                                                                      : cache.Retract(cache.tokens_seen() - tokens);
  collector.Truncate(tokens);
  pins.Truncate(tokens);
  guessed = 0;
  logits.clear();
}

void Sequence::Save(SectionWriter& out) const {
  out.Array("pins", pins.ranges);
  out.Array("logits", logits);
  out.Array("cuts",
            std::vector<uint64_t>{cuts.passes, cuts.round_steps, cuts.round_layers, uint64_t{cuts.has_gathered}});
  gates.Save(out);
  collector.Save(out);
  out.Number("has_guessed", has_guessed ? 1 : 0);
  // One that recalls chooses its working set anew, and may be opened with less memory than it had.
  const bool has_heads = !plan->method.recall;
  cache.Save(out, has_heads);
  if (!has_heads || cache.spill() != nullptr) SaveSpillSections(out, cache);
}

void Sequence::Load(const SectionReader& in, SavedText text, const std::string& name) {
  std::function<Spill()> open_spill;
  if (HasSpillSections(in)) open_spill = [&] { return OpenSpillSections(in, name, cache, plan->spill); };
  cache.Load(in, std::move(text), open_spill);
  if (open_spill) {
    RequireSound(plan->method.scorer ? plan->verifies : cache.entries() == 0, "its method");
  } else if (plan->spills()) {
    RequireSound(cache.is_whole() && (cache.uncut_from() == 0 || !plan->method.NarrowsKeys()), "a head's length");
  }
  has_guessed = in.Number("has_guessed", 1) == 1;
  collector.Load(in, *plan, cache);
  gates.Load(in, cache.head_ids().size());
  pins = {in.Array<TokenRange>("pins")};
  for (const TokenRange range : pins.ranges) RequireSound(range.begin <= range.end && range.end <= kMaxTokens, "a pin");
  logits = in.Array<float>("logits");
  RequireSound(logits.empty() || logits.size() == plan->model.info().vocabulary, "the logits' count");
  RequireSound(std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); }), "a logit");
  const std::vector<uint64_t> counts = in.Array<uint64_t>("cuts", 4);
  cuts = {counts[0], counts[1], counts[2], counts[3] == 1};
  RequireSound(std::ranges::max(counts) <= kMaxTokens && cuts.round_layers <= cache.shape().layers.size(),
               "a cut's progress");
  Spiller(*this).UnspillIfItFits(0);
  if (cache.spill() == nullptr && cache.tokens_seen() > plan->RecalledEntries(cache.tokens_seen()))
    Spiller(*this).Rest();
}

void ShowAllIfNone(KeptSets& kept, size_t tokens) {
  auto heads = kept | std::views::join;
  if (std::ranges::all_of(heads, &Slots::empty)) std::ranges::fill(heads, SlotsIn({0, tokens}));
}

}  // namespace kvsift

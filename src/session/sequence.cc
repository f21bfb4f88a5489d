#include "session/sequence.h"

#include <cmath>
#include <utility>

#include "session/planner.h"

namespace kvsift {

Sequence::Sequence(Plan made, std::shared_ptr<PagePool> pool)
    : plan(std::make_shared<Plan>(std::move(made))),
      cache(plan->shape, pool ? std::move(pool) : std::make_shared<PagePool>(plan->byte_limit)) {}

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

PassShare Sequence::OpenPass(std::span<const Token> tokens, Recording recording) {
  // Admission cannot foresee how long the longest of ragged heads will grow.
  if (cache.context_used() + tokens.size() > plan->context())
    throw Error(Cat("the longest head has outgrown the context of ", plan->context(), ". Keep fewer entries."));
  cache.Append(tokens, recording);
  peak_bytes = std::max(peak_bytes, cache.bytes());
  return {&cache, tokens.size(), &logits};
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
  return plan->method.needs.mass != MassOf::kNone || plan->TakesQuestion() ? cache.tokens_seen() : cache.RetractLimit();
}

void Sequence::Rewind(size_t tokens) {
  if (tokens == cache.tokens_seen()) return;
  collector.Truncate(tokens);
  pins.Truncate(tokens);
  cache.Retract(cache.tokens_seen() - tokens);
  logits.clear();
}

void Sequence::Save(SectionWriter& out) const {
  out.Array("pins", pins.ranges);
  out.Array("logits", logits);
  out.Array("cuts",
            std::vector<uint64_t>{cuts.passes, cuts.round_steps, cuts.round_layers, uint64_t{cuts.has_gathered}});
  gates.Save(out);
  collector.Save(out);
  cache.Save(out);
}

void Sequence::Load(const SectionReader& in, SavedText text) {
  cache.Load(in, std::move(text));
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
}

}  // namespace kvsift

#include "session/sequence.h"

#include <cmath>
#include <ranges>
#include <utility>

#include "base/strings.h"
#include "methods/losses.h"
#include "platform/folders.h"
#include "session/planner.h"
#include "session/residency.h"

namespace kvsift {
namespace {

constexpr const char* kBeforeReply = "before_reply.";

std::string WhyNotExact(const Sequence& sequence, const CacheStats& stats) {
  const Plan& plan = *sequence.plan;
  if (sequence.exact_tokens < stats.tokens_seen && !plan.method.Forgets())
    return "some tokens were never verified against the whole cache, so answers are not exact.";
  if (sequence.cache.heads().is_whole()) return Cat(plan.name, " has changed entries, so answers are not exact.");
  std::string warning = LossWarning(plan.name, plan.method, std::max(stats.ratio, plan.ratio.value_or(0)));
  // Everything before an answer is pinned.
  const size_t answer = stats.tokens_seen - std::min(stats.tokens_seen, sequence.pins.CountIn());
  if (plan.answer_start && sequence.held_entries() < *plan.answer_start + answer)
    warning += Cat(" The answer outgrew its room, and forgot its own start. Raise --chunk or ", plan.SizeFlag(), ".");
  return warning;
}

/// For one more copy of the windows and the recurrent state, beside those that a round takes.
bool HasRoomForStates(const TokenCache& cache, size_t sequences) {
  return 6 * sequences * cache.shape().BytesAtMost(0, kMaxTokens) <= cache.ledger()->limit();
}

}  // namespace

Sequence::Sequence(Plan made, std::shared_ptr<Ledger> ledger)
    : plan(std::make_shared<Plan>(std::move(made))),
      cache(plan->shape, ledger ? std::move(ledger) : plan->MakeLedger()) {}

bool Sequence::IsExact() const {
  const EvictingCache& heads = cache.heads();
  const bool has_all = heads.is_whole() && !(plan->method.NarrowsKeys() && heads.uncut_from() > 0);
  return exact_tokens >= cache.tokens_seen() && (has_all || cache.full().size() == cache.tokens_seen());
}

size_t Sequence::OwnPeakBytes() const {
  const size_t buffers = cache.full().streamed() > 0 ? plan->BufferBytes() : 0;
  return std::min(cache.ledger()->limit(),
                  std::max({peak_bytes, collector.replay_peak_bytes, cache.bytes()}) + buffers);
}

CacheStats Sequence::Stats() const {
  const size_t seen = cache.tokens_seen();
  const size_t streamed = cache.full().streamed();
  const size_t heads = cache.shape().ids.size();
  const size_t entries = std::min(seen * heads, cache.heads().entries() + (cache.full().size() - streamed) * heads);
  const double mean = static_cast<double>(entries) / static_cast<double>(heads);
  CacheStats stats{.method = plan->name,
                   .tokens_seen = seen,
                   .entries_mean = mean,
                   .ratio = seen > 0 ? 1 - mean / static_cast<double>(seen) : 0,
                   .bytes = cache.bytes(),
                   .peak_bytes = cache.ledger()->peak_bytes(),
                   .full_bytes = plan->engine().facts().FullBytes(seen),
                   .context_used = cache.context_used(),
                   .saw_question = plan->TakesQuestion() || plan->question_tokens > 0};
  stats.device_bytes = stats.bytes - cache.bytes(true);
  stats.exact = IsExact();
  stats.disk_read_bytes = cache.disk_read_bytes;
  if (!stats.exact) stats.warning = WhyNotExact(*this, stats);
  if (streamed > 0) {
    stats.disk_bytes = cache.full().disk_bytes();
    if (const std::string& folder = plan->asked.spill_dir; IsInMemory(folder))
      stats.warning += Cat(stats.exact ? "" : " ", Quote(folder),
                           " is itself in memory, so spilling frees none. Give a --spill-dir on a disk.");
  }
  for (size_t layer = 0; layer < cache.shape().layers.size(); ++layer) {
    const auto ids = cache.shape().head_ids({layer, layer + 1});
    const auto streaming = std::ranges::count_if(ids, [&](HeadId id) { return gates.Streams(id.index); });
    stats.streaming_heads += streaming;
    if (streaming == std::ssize(ids)) stats.lazy_layers.push_back(layer);
  }
  return stats;
}

std::vector<std::string> Sequence::Pieces() const {
  std::vector<std::string> pieces(cache.tokens_seen());
  std::ranges::transform(cache.tokens(), pieces.begin(), [&](Token token) { return plan->engine().Shown(token); });
  return pieces;
}

KeptSets Sequence::Kept() const {
  KeptSets kept(cache.shape().layers.size());
  const bool is_all_on_disk = cache.heads().entries() == 0 && cache.full().streamed() == cache.tokens_seen();
  const Slots resident = is_all_on_disk ? SlotsIn({0, cache.tokens_seen()}) : cache.full().ResidentTokens();
  for (const HeadId id : cache.shape().ids) {
    // A working set is in any order, and has blanks after a pass that failed.
    Slots tokens = cache.layer(id.layer).Sources(id.head);
    std::ranges::sort(tokens);
    std::erase_if(tokens, [&](size_t token) { return token >= cache.tokens_seen(); });
    std::ranges::set_union(tokens, resident, std::back_inserter(kept[id.layer].emplace_back()));
  }
  return kept;
}

Passes Sequence::Pass(std::span<const Token> tokens, Recording recording, Purpose purpose, TokenRole role) {
  BatchItem item{.cache = &cache, .tokens = tokens.size(), .logits = &logits};
  co_yield Residency(*this).Prepare(item, purpose);
  Append(tokens, recording, role);
  co_yield ForwardPass{&plan->engine(), {&item, 1}, role, &sharers};
}

void Sequence::Append(std::span<const Token> tokens, Recording recording, TokenRole role) {
  // Admission cannot foresee how long the longest of ragged heads will grow.
  if (cache.context_used() + tokens.size() > plan->context())
    throw Error(Cat("the longest head has outgrown the context of ", plan->context(), ". Keep fewer entries."));
  if (role == TokenRole::kPrompt && reply_start >= cache.tokens_seen()) {
    reply_start = kMaxTokens;
    before_reply.reset();
  } else if (cache.shape().has_full && plan->engine().roles_differ()) {
    reply_start = std::min(reply_start, cache.tokens_seen());
  }
  cache.Append(tokens, recording);
  peak_bytes = std::max(peak_bytes, cache.bytes());
}

void Sequence::DropWorkingSet() {
  if (!cache.shape().has_heads) cache.heads().Close(cache.ledger());
  working_set = {};
  unverified_tokens = 0;
}

void Sequence::PinFrame(std::vector<TokenRange> ranges) {
  if (ranges.empty() || cache.tokens_seen() > ranges.back().end) return;
  collector.frame.text_start = ranges.front().end;
  if (plan->conventions.holds_pins) pins = {std::move(ranges)};
}

void Sequence::ReserveForAnswer(size_t question) {
  const size_t seen = cache.tokens_seen();
  if (plan->budget) {
    plan = std::make_shared<Plan>(PlanForAnswer(*plan, held_entries() + question));
    cache.heads().signals().ResizeRings(0, 0);
    collector.Forget(cache);
    pins = {{{0, seen + question}}};
  } else if (plan->conventions.holds_pins) {
    pins.ranges.push_back({seen, seen + question});
  }
}

size_t Sequence::RewindLimit() const {
  const bool has_mass = plan->method.Forgets() && plan->method.needs.mass != MassOf::kNone;
  return plan->TakesQuestion() || has_mass ? cache.tokens_seen() : cache.RewindLimit();
}

void Sequence::Rewind(size_t tokens) {
  if (tokens == cache.tokens_seen()) return;
  DropWorkingSet();
  cache.Rewind(tokens);
  collector.Truncate(tokens);
  pins.Truncate(tokens);
  if (exact_tokens >= tokens) exact_tokens = kMaxTokens;
  logits.clear();
}

void Sequence::MarkReply(size_t sequences) {
  if (cache.shape().has_full && plan->engine().roles_differ() && reply_start >= cache.tokens_seen() &&
      HasRoomForStates(cache, sequences))
    before_reply = cache.bounded();
}

bool Sequence::RewindBeforeReply() {
  if (before_reply || cache.RewindLimit() <= reply_start) {
    Rewind(reply_start);
    if (before_reply) cache.Restore(*before_reply);
    return true;
  }
  if (std::ranges::any_of(cache.tokens(), ImageParts::IsPatch)) return false;
  Rewind(0);
  cache.Restore(TokenCache(cache.shape(), cache.ledger()).bounded());
  return true;
}

void Sequence::Save(SectionWriter& out) const {
  out.Array("pins", pins.ranges);
  out.Array("logits", logits);
  out.Array("cuts",
            std::vector<uint64_t>{cuts.passes, cuts.round_steps, cuts.round_layers, uint64_t{cuts.has_gathered}});
  gates.Save(out);
  collector.Save(out);
  out.Number("has_guessed", exact_tokens < cache.tokens_seen() ? 1 : 0);
  cache.Save(out);
  out.Number("reply_tokens", SaturatingSub(cache.tokens_seen(), reply_start));
  if (!before_reply || !HasReplyEntries()) return;
  out.prefix = kBeforeReply;
  cache.SaveBounded(out, *before_reply, reply_start);
  out.prefix.clear();
}

void Sequence::Load(const SectionReader& in, SavedText text, const std::string& name, std::vector<Extent> extents) {
  cache.Load(in, std::move(text), name, std::move(extents));
  if (in.Number("has_guessed", 1) == 1) exact_tokens = 0;
  if (const size_t reply = in.Number("reply_tokens", cache.tokens_seen()); reply > 0) {
    reply_start = cache.tokens_seen() - reply;
    if (const SectionReader states = in.Under(kBeforeReply); !states.sections.empty() && HasRoomForStates(cache, 1))
      before_reply = cache.LoadBounded(states, reply_start);
  }
  collector.Load(in, *plan, cache);
  gates.Load(in, cache.shape().ids.size());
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

#include "session/compressor.h"

#include "methods/decide.h"
#include "session/residency.h"

namespace kvsift {
namespace {

/// Each rotation in place rounds the keys again, so while decoding they move only when this far out of place.
constexpr size_t kRenumberGap = 256;

/// Past this offset, positions return to 0, to keep llama.cpp's f32 angles accurate.
constexpr int32_t kMaxFirstPosition = 2048;

}  // namespace

Cut Compressor::MakeCut(size_t keep, Moment moment) const {
  const Conventions& conventions = plan().conventions;
  Cut cut{keep, sequence_.pins.ranges, plan().ratio, plan().budget.has_value(), moment};
  cut.passes = sequence_.cuts.passes;
  if (moment == Moment::kDecoding && conventions.holds_pins)
    cut.pinned.push_back({cache_.tokens_seen() - 1, cache_.tokens_seen()});
  if (moment == Moment::kPromptEnd && conventions.rounds_like_kvpress && heads_.is_whole())
    cut.kvpress_ratio = plan().ratio;
  return cut;
}

size_t Compressor::MeanScoredEntries(const Method& method) const {
  size_t entries = 0;
  size_t heads = 0;
  for (const HeadId id : heads_.head_ids()) {
    if (!plan().budget && method.protection.Skips(id.layer)) continue;
    entries += heads_.Pages(id).size;
    ++heads;
  }
  return heads == 0 ? 0 : DivideUp(entries, heads);
}

bool Compressor::NeedsCut(size_t keep, Moment moment) const {
  const Method& method = plan().method.At(moment);
  const size_t entries = MeanScoredEntries(method);
  return (entries > keep || method.HasOwnRule()) && entries >= method.schedule.prune_after;
}

Passes Compressor::Evict(Cut cut, Progress on_progress, bool renumbers) {
  if (!NeedsCut(cut.keep, cut.moment)) co_return;
  const Method& method = plan().method.At(cut.moment);
  co_yield sequence_.collector.Gather(plan(), cache_, method.needs, cut, on_progress);
  Compress(method, cut, heads_, sequence_.gates, plan().engine().Parallel());
  if (renumbers) Renumber(cut.moment);
}

Passes Compressor::CutTo(size_t keep, Moment moment) {
  co_yield Evict(MakeCut(keep, moment), {}, true);
  sequence_.cuts = {};
}

Passes Compressor::CutDocument(size_t keep, Progress on_progress) {
  const Method& method = plan().method;
  Cut cut = MakeCut(keep, Moment::kPromptEnd);
  if (method.restoration && NeedsCut(keep, cut.moment)) {
    co_yield sequence_.collector.Gather(plan(), cache_, method.needs, cut, on_progress);
    const size_t restored = Restore(*method.restoration);
    cut = MakeCut(plan().KeepAfterReading(cache_.tokens_seen()).value_or(keep), Moment::kPromptEnd);
    cut.restored = restored;
  }
  sequence_.cuts = {};
  co_yield Evict(cut, on_progress, true);
}

size_t Compressor::Restore(const Restoration& restoration) {
  const size_t count = restoration.embeddings.rows();
  // They stand for no token, so the last one takes their places in the history.
  sequence_.Append(std::vector(count, std::max(Token{cache_.tokens().back()}, 0)), {}, TokenRole::kPrompt);
  plan().engine().ForwardAdapted(cache_, restoration);
  sequence_.pins.ranges.push_back({cache_.tokens_seen() - count, cache_.tokens_seen()});
  SignalCollector::PassOverNewest(plan(), cache_);
  return count;
}

void Compressor::Renumber(Moment moment) {
  if (!plan().method.Renumbers()) return;
  // Admission knows only the mean, and the longest of ragged heads needs positions for what comes next too.
  const size_t most =
      std::max(heads_.mean_entries() + 1, SaturatingSub(plan().context(), std::max(plan().chunk, plan().answer_room)));
  if (plan().ExtendsContext() && !plan().is_endless() && heads_.longest_head() > most) ShortenHeads(most);
  const size_t lasting = std::min(kPageEntries, std::max(plan().method.protection.sinks, sequence_.pins.prefix()));
  const size_t longest = heads_.longest_head();
  const size_t used = cache_.context_used();
  // RoPE sees only distances, so a run of the newest tokens can stay where it is while the sinks move up to it.
  const bool moves_sinks = moment != Moment::kPromptEnd && std::ranges::all_of(heads_.head_ids(), [&](HeadId id) {
                             return cache_.layer(id.layer).EntriesToMove(id.head, cache_.next_position()) <= lasting;
                           });
  const bool has_room = used + plan().interval < plan().context();
  if (moment == Moment::kDecoding && !moves_sinks && has_room && used < longest + kRenumberGap) return;
  const bool stays = moves_sinks && cache_.first_position() < kMaxFirstPosition;
  cache_.Renumber(stays ? cache_.next_position() : static_cast<int32_t>(longest), moves_sinks ? lasting : 0,
                  plan().engine().Parallel());
}

bool Compressor::AwaitsVerdict() const {
  return plan().method.gate && plan().method.schedule.waits_for_decode && !sequence_.gates.is_judged();
}

bool Compressor::WatchesSteps() const {
  return plan().budget || plan().decode_rule() != DecodeRule::kAppend || AwaitsVerdict();
}

std::optional<size_t> Compressor::KeepWhileDecoding() const {
  if (plan().budget) return plan().budget;
  if (AwaitsVerdict()) return plan().KeepByRatio(cache_.tokens_seen()).value_or(kKeepAll);
  if (plan().decode_rule() == DecodeRule::kSlide) return kKeepAll;
  if (plan().decode_rule() == DecodeRule::kHoldRatio) return plan().KeepByRatio(cache_.tokens_seen());
  return std::nullopt;
}

Passes Compressor::AfterSteps(size_t steps) {
  const Plan& plan = this->plan();
  if (plan.decode_rule() == DecodeRule::kPeriodic) {
    co_yield CountPeriodicPasses(steps, 1);
  } else if (plan.decode_rule() == DecodeRule::kRepeat && plan.ratio) {
    co_yield CutTo(KeptCount(MeanScoredEntries(plan.method), *plan.ratio, plan.method.schedule.rounding),
                   Moment::kDecoding);
  } else if (const std::optional<size_t> keep = KeepWhileDecoding()) {
    const size_t interval =
        plan.budget ? plan.interval : plan.IntervalFor(*keep == kKeepAll ? plan.method.protection.recent : *keep);
    sequence_.cuts.passes += steps;
    if (interval > 1 && plan.StaggersCuts() && !sequence_.IsFull()) {
      co_yield CutNextLayers(*keep, interval);
    } else if (sequence_.cuts.passes >= interval || AwaitsVerdict() || sequence_.IsFull()) {
      co_yield CutTo(*keep, Moment::kDecoding);
    }
  }
  MakeRoom();
}

Passes Compressor::CutNextLayers(size_t keep, size_t interval) {
  CutProgress& cuts = sequence_.cuts;
  const size_t steps = std::min(cuts.round_steps + 1, interval);
  const LayerRange turn{cuts.round_layers,
                        std::max(cuts.round_layers, cache_.shape().layers.size() * steps / interval)};
  if (turn.begin < turn.end && NeedsCut(keep, Moment::kDecoding)) {
    Cut cut = MakeCut(keep, Moment::kDecoding);
    cut.layers = turn;
    cut.passes = std::min(cut.passes, interval);
    const Method& method = plan().method.At(Moment::kDecoding);
    // Once a round: a recorder that was stopped at every step would see too few tokens at a time.
    if (!cuts.has_gathered) co_yield sequence_.collector.Gather(plan(), cache_, method.needs, cut, {});
    cuts.has_gathered = true;
    Compress(method, cut, heads_, sequence_.gates, plan().engine().Parallel());
  }
  cuts = steps < interval ? CutProgress{cuts.passes, steps, turn.end, cuts.has_gathered} : CutProgress{cuts.passes};
  if (steps == interval && !heads_.is_whole()) Renumber(Moment::kDecoding);
}

Passes Compressor::AfterQuestion(size_t tokens) {
  if (plan().decode_rule() == DecodeRule::kPeriodic) co_yield CountPeriodicPasses(1, tokens);
  if (plan().decode_rule() == DecodeRule::kSlide && plan().method.schedule.has_own_rule)
    co_yield CutTo(kKeepAll, Moment::kDecoding);
}

Passes Compressor::CountPeriodicPasses(size_t passes, size_t tokens) {
  const Schedule& schedule = plan().method.At(Moment::kDecoding).schedule;
  size_t target = schedule.target;
  if (schedule.target_ratio)
    target = std::max<size_t>(1, KeptCount(cache_.tokens_seen(), *schedule.target_ratio, schedule.rounding));
  const bool is_due = (sequence_.cuts.passes += passes) >= schedule.period &&
                      (!schedule.waits_for_target || heads_.mean_entries() > target);
  if (is_due || tokens >= target) co_yield CutTo(target, Moment::kDecoding);
}

Passes Compressor::Settle() {
  const std::optional<size_t> keep = KeepWhileDecoding();
  if (keep && sequence_.cuts.passes > 0) co_yield CutTo(*keep, Moment::kDecoding);
  sequence_.collector.Interrupt();
  co_yield Residency(sequence_).Settle();
}

void Compressor::ShortenHeads(size_t most) {
  std::vector<HeadEdit> edits(heads_.head_ids().size());
  for (const HeadId id : heads_.head_ids()) {
    const PagedHead head = heads_.Pages(id);
    size_t surplus = SaturatingSub(head.size, most);
    if (surplus == 0) continue;
    std::erase_if(edits[id.index].kept.emplace(SlotsIn({0, head.size})), [&](uint32_t slot) {
      const size_t source = head.tag(slot).source;
      const bool goes =
          surplus > 0 && source >= plan().method.protection.sinks && sequence_.pins.CountIn({source, source + 1}) == 0;
      surplus -= goes ? 1 : 0;
      return goes;
    });
  }
  heads_.Apply(edits, plan().engine().Parallel());
}

void Compressor::MakeRoom() {
  // One stride for the tokens to come, and one in case the method reads them again.
  const size_t stride = plan().endless_stride;
  if (stride == 0 || cache_.context_used() + 2 * stride <= plan().context()) return;
  sequence_.collector.Interrupt();
  sequence_.collector.Digest(plan(), cache_);
  // The recorded queries would be left behind at their positions.
  heads_.signals().ForgetRings();
  ShortenHeads(SaturatingSub(plan().context(), 3 * stride));
  cache_.Renumber(static_cast<int32_t>(heads_.longest_head()), 0, plan().engine().Parallel());
}

}  // namespace kvsift

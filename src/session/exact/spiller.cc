#include "session/exact/spiller.h"

#include <map>
#include <utility>

#include "cache/spill/exact_pass.h"

namespace kvsift {
namespace {

/// Entries per head that a cache which stays in memory leaves free for questions and answers.
constexpr size_t kLeastForkRoom = kRoundRoom + kPageEntries;
constexpr size_t kMostForkRoom = 256;
/// Enough guessed tokens to choose a working set by, and about as many as a pass over the disk has time for.
constexpr size_t kRunAgain = 16;

}  // namespace

size_t Spiller::SharedBytes() const {
  const size_t room = cache_.pool().room();
  const size_t memory = Excess(plan_.memory, sequence_.lent);
  return Excess(room == PagePool::kNoLimit ? memory : std::min(memory, room + cache_.bytes()), plan_.PassingBytes());
}

size_t Spiller::SpareBytes(size_t coming) const {
  if (!plan_.recalls()) return PagePool::kNoLimit;
  const size_t bytes = SharedBytes() + sequence_.lent;
  const size_t tokens = cache_.tokens_seen() + coming;
  if (cache_.spill() == nullptr && FitsWhole(coming, false))
    return Excess(bytes, plan_.HeldBytes(RoundUp(tokens, kPageEntries), tokens));
  // The rest keeps the passes long.
  return Excess(bytes, plan_.HeldBytes(kRoundRoom, tokens)) / 2;
}

size_t Spiller::Room(size_t coming, size_t pass) const {
  // Sequences that share memory draft at the same time, and each draft copies a page of every head.
  const size_t bytes = std::min(SharedBytes(), Excess(sequence_.allowance, plan_.shape.page_row_bytes()));
  return std::max(kRoundRoom, plan_.EntriesIn(bytes, cache_.tokens_seen() + coming, pass));
}

bool Spiller::FitsWhole(size_t coming, bool with_answer) const {
  const size_t tokens = cache_.tokens_seen() + coming;
  const size_t room = Room(coming, 0);
  const size_t answer = with_answer ? std::clamp(room / 2, kLeastForkRoom, kMostForkRoom) : 0;
  return tokens <= plan_.RecalledEntries(tokens) && RoundUp(tokens + answer, kPageEntries) <= room;
}

void Spiller::Clear() { sequence_.working_set.Clear(cache_, plan_.engine().Parallel()); }

bool Spiller::SpillIfNeeded(size_t coming) {
  const bool had_spilled = cache_.spill() != nullptr;
  if (!had_spilled && FitsWhole(coming, false)) return false;
  // Guessed entries may be made again.
  cache_.SpillUpTo(RoundDown(cache_.tokens_seen() - sequence_.guessed, kPageEntries), plan_.spill,
                   plan_.engine().Parallel());
  if (!had_spilled) Clear();
  return true;
}

void Spiller::UnspillIfItFits(size_t coming) {
  if (cache_.spill() == nullptr || plan_.method.scorer || (plan_.recalls() && !FitsWhole(coming, true))) return;
  Clear();
  cache_.Unspill();
  sequence_.working_set = {};
  sequence_.guessed = 0;
}

size_t Spiller::ReadingLength(size_t remaining) {
  if (!plan_.recalls()) return remaining;
  UnspillIfItFits(remaining);
  sequence_.guessed = 0;
  if (!SpillIfNeeded(remaining)) return remaining;
  const size_t room = RoundDown(Room(remaining, remaining), kPageEntries) - cache_.unspilled();
  // The last pass chooses the working set, and must leave room for that.
  const size_t keep = plan_.RecalledEntries(cache_.tokens_seen() + remaining);
  if (remaining <= std::max(kVoters, std::min(room, keep) / 3)) return remaining;
  return std::min(room, remaining - kVoters);
}

size_t Spiller::Interval() const {
  const size_t room =
      RoundDown(std::min(Room(0, kRoundRoom), plan_.RecalledEntries(cache_.tokens_seen())) / 4, kPageEntries);
  return std::min({plan_.method.recall.value_or(RecallRules{}).interval, std::max(room, kPageEntries),
                   plan_.engine().micro_batch()});
}

void Spiller::Resize(size_t coming, bool grows) {
  const size_t newest = cache_.unspilled() + coming;
  const size_t reserved = std::max(newest, plan_.verifies ? kRoundRoom : kPageEntries + Interval());
  size_t entries = Excess(Room(coming, reserved), RoundUp(reserved, kPageEntries));
  if (entries < 2 * kPageEntries) entries = RoundDown(entries, kPageEntries);
  const size_t keep = plan_.RecalledEntries(cache_.tokens_seen() + coming);
  entries = std::min(entries, std::max(Excess(keep, grows ? newest : 0), std::min(keep, kPageEntries)));
  sequence_.working_set.Resize(cache_, plan_.method.recall.value_or(RecallRules{}), entries, grows,
                               plan_.engine().Parallel());
}

void Spiller::Prepare(size_t tokens, Purpose purpose, PassShare& share) {
  share.is_exact = cache_.spill() != nullptr;
  if (!plan_.recalls() || !SpillIfNeeded(tokens)) return;
  share.is_exact = purpose != Purpose::kStep || plan_.verifies || !sequence_.working_set.is_chosen() ||
                   sequence_.guessed >= Interval();
  share.tentative = sequence_.guessed = share.is_exact ? 0 : sequence_.guessed + tokens;
  sequence_.has_guessed = sequence_.has_guessed || !share.is_exact;
  if (purpose == Purpose::kWithinText) return Clear();
  Resize(share.is_exact ? tokens : 0, share.is_exact);
  if (share.is_exact) share.working_set = &sequence_.working_set;
}

void Spiller::AfterStep() {
  if (sequence_.guessed == 0 || sequence_.guessed < Interval()) return;
  // A recurrent state cannot go back, so a hybrid's next step is the exact one.
  const size_t count = std::min({sequence_.guessed, kRunAgain, cache_.tokens_seen() - cache_.BoundedLimit()});
  if (count == 0) return;
  const std::vector<Token> tokens(cache_.tokens().end() - static_cast<ptrdiff_t>(count), cache_.tokens().end());
  cache_.Retract(count);
  sequence_.logits.clear();
  sequence_.guessed = 0;
  plan_.engine().Forward(sequence_.OpenPass(tokens, {}, Purpose::kBeforeAnswer), {});
}

void Spiller::Fit() {
  if (plan_.recalls() && SpillIfNeeded(0)) Resize(0, false);
}

void Spiller::Settle() {
  const size_t keep = plan_.RecalledEntries(cache_.tokens_seen());
  if (!plan_.recalls() || cache_.spill() == nullptr || cache_.mean_entries() <= keep) return;
  sequence_.guessed = 0;
  if (cache_.unspilled() > keep / 2) cache_.SpillUpTo(cache_.tokens_seen(), plan_.spill, plan_.engine().Parallel());
  sequence_.working_set.Resize(cache_, plan_.method.recall.value_or(RecallRules{}), keep - cache_.unspilled(), false,
                               plan_.engine().Parallel());
}

void Spiller::Rest() {
  if (!plan_.recalls() || cache_.entries() == 0) return;
  cache_.SpillUpTo(cache_.tokens_seen(), plan_.spill, plan_.engine().Parallel());
  sequence_.guessed = 0;
  Clear();
}

Sequence Spiller::Checkpoint() {
  if (!plan_.recalls() || cache_.spill() == nullptr) return sequence_;
  // Before the copy, so that the two have one end on disk.
  cache_.SpillUpTo(cache_.tokens_seen(), plan_.spill, plan_.engine().Parallel());
  sequence_.guessed = 0;
  Sequence copy = sequence_;
  copy.allowance = PagePool::kNoLimit;
  Spiller(copy).Rest();
  return copy;
}

void Spiller::MakeRoomForForks() {
  if (plan_.recalls() && (cache_.spill() != nullptr || !FitsWhole(0, true))) Rest();
}

void ShareMemory(std::span<Sequence* const> sequences) {
  std::map<const PagePool*, std::vector<Sequence*>> by_pool;
  for (Sequence* sequence : sequences) {
    if (sequence->plan->recalls() && sequence->cache.spill() != nullptr)
      by_pool[&sequence->cache.pool()].push_back(sequence);
  }
  for (const auto& [pool, sharers] : by_pool) {
    size_t bytes = Spiller(*sharers[0]).SharedBytes();
    for (const Sequence* other : std::span(sharers).subspan(1)) bytes += other->cache.bytes();
    bytes = std::min(bytes, Excess(sharers[0]->plan->memory, sharers[0]->plan->PassingBytes()));
    for (Sequence* sequence : sharers) {
      sequence->allowance = sharers.size() == 1 ? PagePool::kNoLimit : bytes / sharers.size();
      if (sharers.size() > 1) Spiller(*sequence).Fit();
    }
  }
}

}  // namespace kvsift

#include "session/residency.h"

#include <algorithm>
#include <map>

#include "cache/attention/full_attention.h"
#include "cache/device/device.h"
#include "session/device_room.h"

namespace kvsift {
namespace {

/// Entries per head that a cache which stays in memory leaves free for questions and answers.
constexpr size_t kForkRoom = 256;
/// Enough unverified tokens to choose a working set by, and about as many as a pass over the disk has time for.
constexpr size_t kRunAgain = 16;
/// Where less than this share of a cache is streamed, the disk hides behind a plain step, and drafts gain nothing.
constexpr size_t kHiddenShare = 24;
/// Choosing takes as long as verifying a few tokens. Unless the disk hides that, a choice serves for this many.
constexpr size_t kChoiceTokens = 16;
constexpr double kHiddenChoice = 0.05;
/// A tail may take this share of the room.
constexpr size_t kTailShare = 16;
/// Sealing a shorter one would write more of its pages twice than once.
constexpr size_t kLeastSealed = 48;
/// A shorter cache is too small a part of a step for a working set to pay in memory.
constexpr size_t kLeastResidentDrafting = 4096;
/// On a device, a larger working set than this share of the tokens would take more time than its drafts gain.
constexpr size_t kDeviceWorkingShare = 4;

size_t Times(size_t entries, double factor) { return static_cast<size_t>(static_cast<double>(entries) * factor); }

}  // namespace

size_t Residency::SharedBytes() const {
  const size_t room = std::min(plan_.memory, cache_.ledger()->reclaimable_room());
  return SaturatingSub(room + std::min(cache_.own_bytes(), plan_.memory - room), plan_.BufferBytes());
}

size_t Residency::OwnRoom(size_t coming) const {
  if (!plan_.recalls()) return plan_.OwnEntries();
  const size_t staging = plan_.StagingBytes(cache_.tokens_seen() + coming);
  const size_t bytes = std::min(SaturatingSub(SharedBytes(), staging), sequence_.allowance);
  return std::max(kRoundRoom, plan_.EntriesIn(bytes, cache_.tokens_seen() + coming));
}

bool Residency::Overflows(size_t coming) const {
  return plan_.ResidentEntries(cache_.tokens_seen() + coming) != kKeepAll || full_.is_remote() ||
         (!full_.is_on_host() && !DeviceRoom(sequence_).HoldsWhole(coming));
}

bool Residency::IsStaged(size_t tokens) const {
  return plan_.shape.has_full && full_.is_on_host() && !plan_.shape.is_on_host() &&
         DeviceRoom(sequence_).CanStage(tokens);
}

// A budget or a ratio counts entries, whatever their size.
double Residency::Density() const {
  if (plan_.RecalledEntries(cache_.tokens_seen()) != kKeepAll) return 1;
  const size_t scores = cache_.shape().ids.size() * kPageEntries * sizeof(float);
  size_t bytes = cache_.heads().shape().page_row_bytes();
  // A device pads its rows, and copies a layer to change it.
  if (!plan_.shape.is_on_host()) bytes += bytes / 8 + 9 * bytes / 8 / plan_.shape.layers.size();
  return static_cast<double>(plan_.shape.page_row_bytes() + scores) / static_cast<double>(bytes + scores);
}

bool Residency::HasRoomForWorkingSet() const {
  const size_t tokens = cache_.tokens_seen();
  if (tokens < kLeastResidentDrafting || !plan_.verifies || !plan_.recalls() || !plan_.shape.is_on_host()) return false;
  const size_t entries = tokens / kResidentWorkingShare + 4 * kMostTreeTokens;
  return !Overflows(entries) && plan_.shape.bounded.recurrent_bytes == 0 &&
         cache_.ledger()->room() + cache_.heads().bytes() >= entries / kPageEntries * plan_.shape.page_row_bytes();
}

size_t Residency::TailShare(size_t coming) const {
  const size_t total = cache_.tokens_seen() + coming;
  const size_t longest = plan_.ResidentEntries(total) == kKeepAll ? kSpanTokens : kSpanTokens / 4;
  const size_t room = std::min(OwnRoom(coming), plan_.RecalledEntries(total));
  return std::clamp(RoundDown(room / kTailShare, kPageEntries), kPageEntries, longest);
}

size_t Residency::RoundTokens() const {
  // With the entries that wait for their page to fill, the least stays within kRoundRoom.
  if (!plan_.IsLossless()) return kPageEntries;
  if (Overflows(1)) return std::min(TailShare(0), kMostTreeTokens);
  // Within the page that a step would write, it needs no more bytes.
  const bool has_room = !Overflows(kMostTreeTokens) && plan_.shape.bounded.sliding.empty() &&
                        cache_.ledger()->room() >= (kPathPages + 1) * plan_.shape.page_row_bytes();
  return has_room ? kMostTreeTokens : kPageEntries - cache_.tokens_seen() % kPageEntries;
}

size_t Residency::BatchTokens(size_t remaining, Purpose last) const {
  const size_t room = RoundDown(OwnRoom(remaining), kPageEntries) - full_.size() % kPageEntries;
  if (!plan_.recalls() || last == Purpose::kWithinText || !Overflows(remaining)) return std::min(room, remaining);
  // The last pass chooses the working set, and must leave room for that.
  const size_t keep = plan_.RecalledEntries(cache_.tokens_seen() + remaining);
  return remaining <= std::max(kVoters, std::min(room, keep) / 6) ? remaining : std::min(room, remaining - kVoters);
}

size_t Residency::Interval() const {
  const size_t room = RoundDown(std::min(OwnRoom(0), plan_.RecalledEntries(cache_.tokens_seen())) / 4, kPageEntries);
  return std::min({plan_.method.recall.value_or(RecallRules{}).interval, std::max(room, kPageEntries),
                   plan_.engine().micro_batch()});
}

void Residency::AddWorkingShare(size_t tokens, size_t room, Shares& shares, size_t& reserved) const {
  const size_t total = cache_.tokens_seen() + tokens;
  const size_t keep = plan_.RecalledEntries(total);
  size_t newest =
      RoundUp(std::max(tokens, plan_.verifies ? std::min(shares.tail, kMostTreeTokens) : Interval()), kPageEntries);
  // The more a pass reads, the more it pays to draft well. So the working set is a quarter as large as that.
  size_t wanted =
      std::max(SaturatingSub(total, shares.resident) / 3, shares.resident == kKeepAll ? full_.streamed() / 4 : 0);
  size_t most = keep;
  if (!plan_.shape.is_on_host()) {
    wanted = std::max(wanted, total / kDeviceWorkingShare);
    // There a draft's forks add their entries to the same rows.
    shares.following = newest += plan_.verifies ? newest : 0;
    const size_t rows = DeviceRoom(sequence_).WorkingRows(tokens);
    most = std::min(most, SaturatingSub(RoundDown(rows, Device::Granule(rows, false)) / 17 * 16, newest));
    newest += kPageEntries;
  }
  if (plan_.verifies && 3 * wanted * kHiddenShare < total) return;
  const double density = Density();
  shares.working = std::min({SaturatingSub(Times(SaturatingSub(room, reserved), density), newest), most,
                             plan_.verifies ? std::max(wanted, kRoundRoom) : total});
  if (shares.working < std::min(keep, 2 * kPageEntries)) shares.working = RoundDown(shares.working, kPageEntries);
  reserved += shares.working > 0 ? Times(shares.working + newest, 1 / density) : 0;
}

Residency::Shares Residency::SharesFor(size_t tokens, Purpose purpose, bool wants_working_set) const {
  if (!full_.is_on_host()) return {kKeepAll, 0, kKeepAll};
  const size_t total = cache_.tokens_seen() + tokens;
  Shares shares{TailShare(tokens), 0, plan_.ResidentEntries(total)};
  size_t reserved = RoundUp(std::max(shares.tail, tokens) + kPageEntries, kPageEntries);
  if (plan_.recalls() && purpose != Purpose::kWithinText && Overflows(tokens)) {
    AddWorkingShare(tokens, OwnRoom(tokens), shares, reserved);
  } else if (wants_working_set && HasRoomForWorkingSet()) {
    shares.working = RoundDown(total / kResidentWorkingShare, kPageEntries);
  }
  if (shares.resident != kKeepAll) shares.resident = RoundDown(SaturatingSub(shares.resident, reserved), kPageEntries);
  return shares;
}

size_t Residency::BytesToCome(size_t tokens, const Shares& shares) const {
  const size_t size = cache_.tokens_seen();
  size_t entries = RoundUp(size + tokens, kPageEntries) - RoundUp(size, kPageEntries);
  // A device's own limit has room for it.
  if (shares.working > 0 && (plan_.shape.is_on_host() || !cache_.ledger()->has_devices_on_top()))
    entries +=
        Times(SaturatingSub(shares.working + tokens + kPageEntries, cache_.heads().mean_entries()), 1 / Density());
  return DivideUp(entries, kPageEntries) * plan_.shape.page_row_bytes() +
         (Overflows(tokens) ? plan_.BufferBytes() + plan_.StagingBytes(size + tokens) : 0);
}

// Beside other sequences, the room that seems free is theirs to take.
bool Residency::MayLoad(size_t coming) const {
  if (sequence_.streams) return false;
  return sequence_.allowance == PagePool::kNoLimit || plan_.ResidentEntries(cache_.tokens_seen() + coming) == kKeepAll;
}

void Residency::Move(size_t tokens, const Shares& shares) {
  full_.Evict(shares.resident);
  if (full_.tail_start() % kPageEntries > 0) full_.Reopen();
  const size_t bytes = BytesToCome(tokens, shares);
  // A draft copies a page of every head.
  if (MayLoad(tokens))
    full_.Load(shares.resident, Overflows(tokens) ? bytes + 2 * plan_.shape.page_row_bytes() : bytes);
  cache_.ledger()->MakeRoom(bytes, Priority::kRunning);
}

bool Residency::DiskHidesChoosing(size_t tokens) const {
  const PassCosts costs = plan_.engine().costs();
  PassLoad load = PassLoad::Of(cache_, true, tokens);
  const double without = costs.Seconds(load);
  load.offered = static_cast<double>(full_.size());
  return costs.Seconds(load) < (1 + kHiddenChoice) * without;
}

Passes Residency::Place(size_t tokens, Purpose purpose) {
  if (plan_.shape.is_on_host() || !plan_.shape.has_full) co_return;
  // Coming back takes as long as a pass, so it waits for a prompt, and for room to stay a while.
  if (full_.is_on_host() && purpose == Purpose::kStep && full_.tail_size() > 0) co_return;
  const auto fits = [&] { return DeviceRoom(sequence_).HoldsWhole(tokens + (full_.is_on_host() ? kForkRoom : 0)); };
  if (!fits() && cache_.ledger()->has_idle_on_device()) {
    co_yield [&] {
      while (!fits() && cache_.ledger()->MoveIdleDown()) {
      }
    };
  }
  if (fits() != full_.is_on_host()) co_return;
  co_yield [&] {
    const bool leaves = !full_.is_on_host();
    Rest();
    if (!leaves) full_.MoveToDevices(tokens + kForkRoom);
  };
}

void Residency::Choose(BatchItem& item, const Shares& shares) {
  RecallRules rules = plan_.method.recall.value_or(RecallRules{});
  rules.is_verified = plan_.verifies;
  sequence_.working_set.Grow(cache_.heads(), rules, shares.working, std::min(full_.tail_size(), shares.working / 2),
                             item.is_staged ? std::optional(shares.following) : std::nullopt,
                             plan_.engine().Parallel());
  item.working_set = &sequence_.working_set;
}

Passes Residency::Prepare(BatchItem& item, Purpose purpose, bool wants_working_set) {
  if (!plan_.shape.is_on_host()) co_yield Place(item.tokens, purpose);
  WorkingSet& working_set = sequence_.working_set;
  const Shares shares = SharesFor(item.tokens, purpose, wants_working_set);
  const bool is_unverified = purpose == Purpose::kStep && !plan_.verifies && shares.working > 0 &&
                             working_set.is_chosen() && sequence_.unverified_tokens < Interval();
  item.is_staged = !is_unverified && IsStaged(item.tokens);
  if (shares.working == 0) {
    sequence_.DropWorkingSet();
  } else if (!item.is_staged) {
    if (!is_unverified) working_set.Absorb(cache_.heads());
    working_set.Shrink(cache_.heads(), shares.working, plan_.engine().Parallel());
  }

  if (full_.is_on_host()) {
    // In memory, a tail waits for the end of its span.
    const bool seals = shares.tail != kSpanTokens && full_.tail_size() + item.tokens > shares.tail + kPageEntries;
    cache_.Seal(RoundDown(full_.size(), seals ? kPageEntries : kSpanTokens));
  }
  full_.Use(sequence_.user);
  const size_t resident = full_.tail_start() - full_.streamed();
  const bool may_load =
      MayLoad(item.tokens) && resident < full_.tail_start() && resident + resident / kTailShare < shares.resident;
  if (resident > shares.resident || may_load || full_.tail_start() % kPageEntries > 0 ||
      (full_.is_on_host() && cache_.ledger()->room() < BytesToCome(item.tokens, shares)))
    co_yield [&] { Move(item.tokens, shares); };

  item.attends_to_full = cache_.shape().has_full && !is_unverified;
  item.buffers = plan_.buffers;
  item.tentative = sequence_.unverified_tokens = is_unverified ? sequence_.unverified_tokens + item.tokens : 0;
  if (is_unverified) sequence_.exact_tokens = std::min(sequence_.exact_tokens, cache_.tokens_seen());
  const bool keeps_choice = purpose == Purpose::kStep && plan_.verifies && working_set.is_chosen() && !item.is_staged &&
                            full_.size() < working_set.chosen_at() + kChoiceTokens && !DiskHidesChoosing(item.tokens);
  if (shares.working > 0 && !is_unverified && !keeps_choice) Choose(item, shares);
}

Passes Residency::AfterStep() {
  if (sequence_.unverified_tokens == 0 || sequence_.unverified_tokens < Interval()) co_return;
  // A recurrent state cannot go back, so a hybrid's next step is the exact one.
  const size_t count = std::min({sequence_.unverified_tokens, kRunAgain, cache_.tokens_seen() - cache_.RewindLimit()});
  if (count == 0) co_return;
  const std::vector<Token> tokens(cache_.tokens().end() - static_cast<ptrdiff_t>(count), cache_.tokens().end());
  cache_.Retract(count);
  sequence_.logits.clear();
  sequence_.unverified_tokens = 0;
  co_yield sequence_.Pass(tokens, {}, Purpose::kBeforeAnswer, TokenRole::kReply);
}

Passes Residency::Settle() {
  // Beside a method's entries, all of the full cache is on disk.
  const size_t keep = plan_.recalls() ? plan_.RecalledEntries(full_.size()) : plan_.ResidentEntries(full_.size());
  if (full_.size() - full_.streamed() + (plan_.recalls() ? cache_.heads().mean_entries() : 0) <= keep) co_return;
  size_t working = 0;
  if (plan_.recalls()) {
    sequence_.unverified_tokens = 0;
    sequence_.working_set.Absorb(cache_.heads());
    sequence_.working_set.Shrink(cache_.heads(), keep, plan_.engine().Parallel());
    working = cache_.heads().mean_entries();
  }
  co_yield [&] {
    if (working + full_.tail_size() > keep) {
      cache_.Seal(full_.size());
      full_.DropTail();
    }
    full_.Evict(SaturatingSub(keep, working + full_.tail_size()));
  };
}

Passes Residency::SealForCheckpoint(size_t added, bool will_be_stored) {
  if (std::max(added, full_.size() - full_.sealed()) < kLeastSealed) co_return;
  if (full_.is_on_host()) {
    cache_.Seal(full_.size());
  } else if (will_be_stored) {
    co_yield [&] { cache_.Seal(full_.size()); };
  }
  full_.Use(sequence_.user);
}

std::shared_ptr<const Priority> Residency::Claim() {
  const auto priority = std::make_shared<const Priority>(plan_.spill ? Priority::kRunning : Priority::kResident);
  full_.Use(sequence_.user = priority);
  return priority;
}

void Residency::LoadIfItFits() {
  if (sequence_.streams || plan_.ResidentEntries(full_.size()) != kKeepAll) return;
  Drive(Place(0, Purpose::kBeforeAnswer));
  if (full_.is_on_host()) full_.Load(kKeepAll, 0);
  if (!plan_.spill && cache_.ledger()->room() < full_.streamed() / kPageEntries * plan_.shape.page_row_bytes())
    throw MemoryError("the cache needs more than its limit. Raise --kv-memory, or leave out --method.");
}

void Residency::Rest() {
  sequence_.DropWorkingSet();
  cache_.Seal(full_.size());
  full_.DropTail();
}

void Residency::MakeRoomForForks() {
  if (!plan_.recalls() || !Overflows(kForkRoom)) return;
  Rest();
}

std::optional<size_t> Residency::ForksAtOnce(size_t most) const {
  constexpr size_t kSmall = 6 * kPageEntries;
  constexpr size_t kAmple = 1024;
  if (!plan_.recalls() || !Overflows(0)) return std::nullopt;
  // More drafts fail with a smaller working set, so sharing pays only where the disk takes most of the time.
  const size_t tokens = cache_.tokens_seen();
  const bool is_disk_bound = tokens / kPageEntries * plan_.shape.page_row_bytes() > 2 * plan_.model.info().weight_bytes;
  const size_t working =
      is_disk_bound ? kSmall : std::clamp(std::min(tokens / 4, plan_.RecalledEntries(tokens)), kSmall, kAmple);
  return std::clamp<size_t>(SharedBytes() / plan_.HeldBytes(working + kRoundRoom, tokens), 1, most);
}

void Residency::ShrinkTo(size_t bytes) {
  const size_t entries = SaturatingSub(plan_.EntriesIn(bytes, cache_.tokens_seen()), 2 * kRoundRoom);
  sequence_.working_set.Shrink(cache_.heads(), Times(entries, Density()), plan_.engine().Parallel());
}

void ShareMemory(std::span<Sequence* const> sequences) {
  std::map<const Ledger*, std::vector<Sequence*>> by_ledger;
  for (Sequence* sequence : sequences) {
    if (sequence->plan->recalls()) by_ledger[sequence->cache.ledger().get()].push_back(sequence);
  }
  for (const auto& [ledger, sharers] : by_ledger) {
    const Plan& plan = *sharers[0]->plan;
    size_t bytes = Residency(*sharers[0]).SharedBytes();
    for (const Sequence* other : std::span(sharers).subspan(1)) bytes += other->cache.own_bytes();
    bytes = std::min(bytes, plan.memory - plan.BufferBytes()) / sharers.size();
    for (Sequence* sequence : sharers) {
      // They draft at the same time, and each draft copies a page of every head.
      sequence->allowance = sharers.size() > 1 ? SaturatingSub(bytes, plan.shape.page_row_bytes()) : PagePool::kNoLimit;
      if (sharers.size() > 1) Residency(*sequence).ShrinkTo(bytes);
    }
  }
}

}  // namespace kvsift

#include "service/checkpoint_cache.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "base/strings.h"
#include "platform/machine.h"
#include "session/residency.h"
#include "store/document_store.h"

namespace kvsift {
namespace {

/// Of those that have evicted and precede a new one: enough to regenerate a reply or edit a turn without the disk.
constexpr size_t kEarlierInMemory = 2;
/// Fewer tokens are read sooner than they are fetched.
constexpr size_t kLeastStored = 16;
/// So many are read again sooner than a state is written.
constexpr size_t kLeastMoved = 64;
/// A cache that has evicted is stored whole, and so only if it adds this share of its text.
constexpr size_t kLeastGrowth = 64;
constexpr size_t kMostDonors = 4;

CacheLabel LabelOf(const Checkpoint& checkpoint) {
  return {"conversation", checkpoint.scope().pins, Namer(checkpoint.scope().id, checkpoint.text()).State("").whole};
}

/// The bytes of its text that a stored state may lag behind. States then take half the writing that entries do, beside
/// a few while the text is short.
size_t Slack(const Checkpoint& checkpoint, const Plan& plan) {
  const size_t size = checkpoint.text().size();
  if (checkpoint.stats().saw_question) return 0;
  return plan.shape.has_heads ? size / kLeastGrowth : std::min(size / 4, 2 * plan.StateTokens() * kKeyBytes);
}

}  // namespace

CheckpointCache::CheckpointCache(const ServiceOptions& options, std::shared_ptr<Ledger> ledger)
    : warn_(options.on_warning ? options.on_warning : StoreOptions().warn),
      disk_bytes_(options.disk_bytes),
      ledger_(std::move(ledger)) {
  if (!options.store.empty()) store_.emplace(StoreOptions{options.store, options.disk_bytes, warn_}, ledger_);
  try {
    if (!store_ && options.shelf) store_.emplace(OpenShelf(*options.shelf), ledger_);
  } catch (const Error& error) {
    if (options.shelf && !options.shelf->folder.empty())
      warn_(Cat("no document is kept for next time: ", error.what()));
  }
  ledger_->SetIdleCaches({[this] { return MoveIdlestDown(); }, [this] { return DropIdlest(&Entry::has_memory); },
                          [this] { return DropIdlest(&Entry::has_disk); },
                          [this] {
                            const std::scoped_lock lock(mutex_);
                            return std::ranges::any_of(entries_, &Entry::is_on_device);
                          }});
  worker_ = std::jthread([this](const std::stop_token& stop) { WorkInTurn(stop); });
}

CheckpointCache::~CheckpointCache() {
  Close();
  ledger_->SetIdleCaches({});
}

void CheckpointCache::WarnOnce(const std::string& message) {
  std::unique_lock lock(mutex_);
  if (message.empty() || !warnings_.insert(message).second) return;
  lock.unlock();
  warn_(message);
}

CheckpointCache::Match CheckpointCache::Find(const Scope& scope, const Transcript& prompt,
                                             size_t least_moved_run) const {
  const std::scoped_lock lock(mutex_);
  Match best;
  for (const Handle& entry : entries_) {
    const Checkpoint& checkpoint = entry->checkpoint;
    if (checkpoint.scope().id != scope.id) continue;
    if (const size_t shared = prompt.TokensWithin(checkpoint.SharedBytes(prompt)); shared >= best.shared_tokens)
      std::tie(best.shared_tokens, best.nearest) = std::pair(shared, entry);
    if (entry->has_moved && least_moved_run == 0) continue;
    const Reach reach = checkpoint.ReachIn(prompt);
    // A file is read whole, which takes longer than a few tokens do.
    const auto worth = [&](const Handle& one, Reach far) {
      return SaturatingSub(far.prompt_tokens, (one->sequence ? 0 : one->checkpoint.tokens() / 128) +
                                                  (one->has_moved ? least_moved_run : 0));
    };
    if (worth(entry, reach) <= (best.entry ? worth(best.entry, best.reach) : 0)) continue;
    best.entry = entry;
    best.reach = reach;
    best.is_in_memory = entry->sequence != nullptr;
    best.held_entries = static_cast<size_t>(std::ceil(checkpoint.stats().entries_mean));
    if (entry->sequence) best.held_entries = SaturatingSub(best.held_entries, checkpoint.tokens() - reach.kept_tokens);
  }
  return best;
}

CheckpointCache::Donor CheckpointCache::FindDonor(const Scope& scope, const Transcript& prompt, size_t start,
                                                  size_t least_run) const {
  std::vector<std::tuple<size_t, Handle, std::shared_ptr<const Sequence>>> candidates;
  std::unique_lock lock(mutex_);
  for (const Handle& entry : entries_ | std::views::reverse) {
    if (entry->checkpoint.scope().id == scope.id && entry->sequence && entry->sequence->cache.images().empty() &&
        entry->checkpoint.tokens() >= start + least_run)
      candidates.emplace_back(entry->checkpoint.SharedBytes(prompt), entry, entry->sequence);
  }
  lock.unlock();
  std::ranges::stable_sort(candidates, std::greater(), [](const auto& one) { return std::get<0>(one); });
  Donor best;
  for (const auto& [bytes, entry, sequence] : candidates | std::views::take(kMostDonors)) {
    std::vector<SharedRun> runs = SharedRuns(sequence->cache.tokens(), prompt.ids(), start, least_run);
    if (TokensIn(runs) > TokensIn(best.runs)) best = {entry, std::move(runs)};
  }
  return best;
}

void CheckpointCache::Retrieve(const Scope& scope, const Transcript& prompt, const SavedText& tokens,
                               const Plan& plan) try {
  if (!store_) return;
  const size_t size = prompt.tokens();
  const size_t least = Find(scope, prompt).reach.prompt_tokens + std::max(kLeastStored, size / kLeastGrowth);
  if (least > size) return;
  const Store::Offer offer = store_->Find(scope, prompt, plan.shape, prompt.Offset(least));
  if (offer.files.empty()) return;
  SplitCache parts = store_->Fetch(offer, prompt.text(), plan.shape, Store::Pages::kCheck);
  Label label{scope, prompt.text().substr(0, offer.bytes), offer.files.back().thread, Place::kDocument, false};
  if (plan.shape.needs_state()) {
    Add(std::move(label), CacheFile(parts.state, "a stored cache", Checks::kButCheckedPages), plan,
        std::move(parts.extents));
  } else {
    Sequence sequence = Rejoin({parts.extents}, plan, ledger_, tokens);
    if (scope.is_approximate) sequence.exact_tokens = 0;
    Add(std::move(label), std::move(sequence));
  }
  const std::scoped_lock lock(mutex_);
  ++counts_.snapshots_loaded;
} catch (const Cancelled&) {
  throw;
} catch (const std::exception& error) {
  warn_(Cat("no stored cache could be fetched: ", error.what()));
}

std::optional<Sequence> CheckpointCache::Open(const Handle& entry, const Plan& plan) {
  std::unique_lock lock(mutex_);
  if (entry->is_dropped) return std::nullopt;
  entries_.splice(entries_.end(), entries_, std::ranges::find(entries_, entry));
  entry->awaits_disk = false;
  entry->was_opened = true;
  if (entry->sequence) return *entry->sequence;
  const SplitCache parts = entry->parts;
  lock.unlock();
  try {
    Sequence sequence = Rejoin(parts, plan, ledger_, {});
    lock.lock();
    if (!entry->is_dropped) entry->sequence = std::make_shared<Sequence>(sequence);
    return sequence;
  } catch (const MemoryError&) {
    throw;
  } catch (const std::runtime_error& error) {
    warn_(Cat("a checkpoint cannot be read back: ", error.what()));
    lock.lock();
    Drop(entry);
    return std::nullopt;
  }
}

CheckpointCache::Handle CheckpointCache::Add(Label label, Sequence sequence) {
  // Only the same prompt again needs them, and they are as large as a short cache.
  if (label.place != Place::kPrompt) sequence.logits = std::vector<float>();
  // A prompt that can start from it brings them again.
  sequence.cache.images().ForgetAll();
  sequence.DropWorkingSet();
  const size_t tokens = sequence.cache.tokens_seen();
  // A name promises the entries of a plain prefill, unless its scope says otherwise.
  const bool may_be_stored = store_ && label.may_be_stored && tokens >= kLeastStored &&
                             (label.scope.is_approximate || sequence.exact_tokens >= tokens);
  const Handle entry(new Entry{{std::move(label.scope), std::move(label.text), sequence},
                               std::move(label.thread),
                               label.place,
                               sequence.plan,
                               may_be_stored,
                               label.has_moved});
  entry->awaits_store = may_be_stored;
  entry->sequence = std::make_shared<Sequence>(std::move(sequence));
  const std::scoped_lock lock(mutex_);
  return Insert(entry);
}

CheckpointCache::Handle CheckpointCache::Add(Label label, const CacheFile& file, const Plan& plan,
                                             std::vector<Extent> extents) {
  const Handle entry(new Entry{{std::move(label.scope), std::move(label.text), file, plan.model},
                               std::move(label.thread),
                               label.place,
                               std::make_shared<Plan>(plan),
                               false});
  entry->parts = {std::move(extents), file.file()};
  const std::scoped_lock lock(mutex_);
  return Insert(entry);
}

CheckpointCache::Handle CheckpointCache::Insert(const Handle& entry) {
  std::vector<Handle> earlier;
  std::ranges::copy_if(entries_, std::back_inserter(earlier), [&](const Handle& other) {
    return !other->is_superseded && other->checkpoint.Precedes(entry->checkpoint) &&
           (other->has_moved || !entry->has_moved);
  });
  std::ranges::sort(earlier, std::greater(), [](const Handle& one) { return one->checkpoint.text().size(); });
  size_t nearer = 0;
  for (const Handle& other : earlier) {
    const bool is_covered = entry->checkpoint.Covers(other->checkpoint);
    const bool is_old = !is_covered && other->plan->shape.has_heads && ++nearer > kEarlierInMemory;
    // An old reply can be regenerated from the one before it.
    other->is_superseded = is_covered || (is_old && other->place == Place::kPrompt);
    other->awaits_disk = is_old && other->has_own_memory();
  }
  // Each holds its whole text, so one for every turn would take memory as the square of a chat's length.
  std::erase_if(earlier, [](const Handle& other) { return other->is_superseded; });
  std::vector<size_t> distances(earlier.size());
  std::ranges::transform(earlier, distances.begin(), [&](const Handle& other) {
    return entry->checkpoint.text().size() - other->checkpoint.text().size();
  });
  for (const size_t index : ThinnedOut(distances)) earlier[index]->is_superseded = true;
  entry->number = ++added_;
  entries_.push_back(entry);
  Trim();
  changed_.notify_all();
  return entry;
}

size_t CheckpointCache::Followers(const Handle& entry) const {
  return std::ranges::count_if(entries_, [&](const Handle& other) {
    return other != entry && !other->is_superseded && entry->checkpoint.Precedes(other->checkpoint);
  });
}

void CheckpointCache::Drop(const Handle& entry) {
  if (entry->is_dropped) return;
  if ((entry->awaits_store || entry->has_failed_to_save) && entry->place == Place::kReply && !entry->is_superseded &&
      Followers(entry) == 0)
    ++counts_.lost_sessions;
  entry->sequence = nullptr;
  entry->parts = {};
  entry->lease = nullptr;
  entry->is_dropped = true;
  entries_.remove(entry);
  changed_.notify_all();
}

bool CheckpointCache::DropIdlest(bool (Entry::*is_candidate)() const) {
  const std::scoped_lock lock(mutex_);
  const auto idlest = std::ranges::find_if(entries_, is_candidate);
  if (idlest == entries_.end()) return false;
  Drop(Handle(*idlest));
  return true;
}

void CheckpointCache::Trim() {
  for (const Handle& entry : std::vector(entries_.begin(), entries_.end())) {
    const bool is_spare = entry->is_superseded && !entry->awaits_store && entry->holds == 0;
    const bool crowds_disk =
        entry != entries_.back() && ((ledger_->disk_bytes() > disk_bytes_ && entry->needs_disk()) ||
                                     (entry->has_disk() && ledger_->has_too_many_files()));
    if (is_spare || crowds_disk || entries_.size() > kMaxEntries) Drop(entry);
  }
}

CheckpointCache::Handle CheckpointCache::Hold(const Handle& entry) {
  if (!entry) return nullptr;
  ++entry->holds;
  return {entry.get(), [entry](Entry* /*same*/) { --entry->holds; }};
}

void CheckpointCache::Forget(const Handle& entry) {
  const std::scoped_lock lock(mutex_);
  for (const Handle& other : std::vector(entries_.begin(), entries_.end())) {
    if (other->thread == entry->thread || other->checkpoint.Precedes(entry->checkpoint)) Drop(other);
  }
}

size_t CheckpointCache::Erase(const Handle& entry) {
  const std::scoped_lock storing(store_mutex_);
  const Checkpoint& erased = entry->checkpoint;
  std::unique_lock lock(mutex_);
  std::vector<Handle> all(entries_.begin(), entries_.end());
  lock.unlock();
  std::erase_if(all, [&](const Handle& other) { return other->checkpoint.scope().id != erased.scope().id; });
  const auto goes = [&](const Handle& other) {
    return other == entry ||
           (other->holds == 0 && (other->thread == entry->thread || other->checkpoint.Precedes(erased)));
  };
  std::vector<std::string_view> others;
  for (const Handle& other : all) {
    if (!goes(other)) others.push_back(other->checkpoint.text());
  }
  // First, so that its failure changes nothing here.
  const auto spelled = [&] {
    const std::optional<Sequence> held = Open(entry, *entry->plan);
    return held ? Transcript(held->plan->engine().vocabulary(), held->cache.tokens(), held->cache.images()).text() : "";
  };
  if (store_) store_->Erase(erased.scope(), erased.text(), entry->thread, others, spelled);
  lock.lock();
  for (const Handle& other : all | std::views::filter(goes)) {
    other->awaits_store = other->has_failed_to_save = false;
    Drop(other);
  }
  return erased.tokens();
}

std::optional<SlotFile> CheckpointCache::Write(const Handle& entry, std::FILE* file, const std::string& note) {
  const std::optional<Sequence> sequence = Open(entry, *entry->plan);
  if (!sequence) return std::nullopt;
  WriteCacheFile(file, *sequence, {"conversation", entry->checkpoint.scope().pins, "", note});
  Compression compression = entry->plan->asked;
  compression.method = entry->plan->name;
  return SlotFile{entry->checkpoint.tokens(), FileSize(file), note, compression};
}

void CheckpointCache::MoveDown(const Handle& entry) {
  const std::scoped_lock moving(moving_);
  std::unique_lock lock(mutex_);
  entry->awaits_disk = false;
  if (!entry->has_own_memory()) return;
  // A turn that the chat has gone on from is needed only for an edit.
  const bool is_passed = entry->place != Place::kDocument && (entry->was_opened || Followers(entry) > 0);
  const size_t slack = std::max(kLeastMoved, is_passed ? Slack(entry->checkpoint, *entry->plan) / kKeyBytes : 0);
  const auto is_just_before = [&](const Handle& other) {
    return other != entry && !other->is_superseded && other->checkpoint.Precedes(entry->checkpoint) &&
           entry->checkpoint.tokens() < other->checkpoint.tokens() + slack;
  };
  const CacheShape& shape = entry->plan->shape;
  if (entry->parts.state) {
    entry->sequence = nullptr;
  } else if (!shape.needs_state() && entry->sequence->cache.full().is_on_host()) {
    Sequence rested = *entry->sequence;
    Residency(rested).Rest();
    entry->sequence = std::make_shared<Sequence>(std::move(rested));
  } else if (!shape.has_heads && entry->holds == 0 && std::ranges::any_of(entries_, is_just_before)) {
    Drop(entry);
  }
  if (!entry->has_own_memory()) return;
  const std::shared_ptr<const Sequence> sequence = entry->sequence;
  lock.unlock();
  try {
    ledger_->RequireDisk(sequence->cache.own_bytes());
    SplitCache parts = SplitCache::Of(*sequence, LabelOf(entry->checkpoint), ledger_->Folder());
    lock.lock();
    if (entry->is_dropped) return;
    entry->lease = ledger_->ChargeDisk(FileSize(parts.state.get()));
    entry->parts = std::move(parts);
    entry->sequence = nullptr;
    Trim();
  } catch (const Error& error) {
    WarnOnce(Cat("idle checkpoints are forgotten: ", error.what()));
    lock.lock();
    ++counts_.failed_saves;
    Drop(entry);
  }
}

bool CheckpointCache::MoveIdlestDown() {
  std::unique_lock lock(mutex_);
  const auto idlest = std::ranges::find_if(entries_, &Entry::has_own_memory);
  const Handle entry = idlest != entries_.end() ? *idlest : nullptr;
  lock.unlock();
  if (entry) MoveDown(entry);
  return entry != nullptr;
}

void CheckpointCache::Save(const Handle& entry, bool is_last) {
  const std::scoped_lock storing(store_mutex_);
  const Checkpoint& checkpoint = entry->checkpoint;
  std::unique_lock lock(mutex_);
  std::optional<Sequence> sequence = entry->sequence ? std::optional(*entry->sequence) : std::nullopt;
  SplitCache parts = entry->parts;
  if (!store_ || entry->is_dropped) return;
  lock.unlock();
  bool has_failed = false;
  try {
    const bool lacks_state =
        entry->plan->shape.needs_state() &&
        !store_->HasState(checkpoint.scope(), checkpoint.text(), is_last ? 0 : Slack(checkpoint, *entry->plan));
    if (sequence && !parts.state) {
      if (is_last) sequence->cache.Seal(checkpoint.tokens());
      parts = lacks_state ? SplitCache::Of(*sequence, LabelOf(checkpoint), store_->catalog.Folder())
                          : SplitCache{sequence->cache.full().extents()};
    }
    sequence.reset();
    if (!lacks_state) parts.state = nullptr;
    store_->Save(checkpoint.scope(), checkpoint.text(), entry->thread, parts);
  } catch (const std::exception& error) {
    warn_(Cat("a cache was not saved: ", error.what()));
    has_failed = true;
  }
  lock.lock();
  counts_.failed_saves += has_failed ? 1 : 0;
  entry->has_failed_to_save = has_failed;
  entry->awaits_store = false;
  Trim();
  changed_.notify_all();
}

void CheckpointCache::WorkInTurn(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  Handle next;
  const auto find_next = [&] {
    for (const Handle& entry : entries_) {
      const bool is_due = entry->awaits_store || (entry->awaits_disk && !stop.stop_requested());
      if (is_due && (!next || entry->number < next->number)) next = entry;
    }
    return next != nullptr;
  };
  for (; changed_.wait(lock, stop, find_next); lock.lock()) {
    const bool saves = next->awaits_store;
    lock.unlock();
    saves ? Save(std::exchange(next, nullptr), false) : MoveDown(std::exchange(next, nullptr));
    TrimHeap();
  }
}

void CheckpointCache::AwaitStore(std::chrono::milliseconds patience) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  std::unique_lock lock(mutex_);
  const auto is_due = [last = added_](const Handle& entry) { return entry->awaits_store && entry->number <= last; };
  changed_.wait_until(lock, deadline, [&] { return std::ranges::none_of(entries_, is_due); });
  lock.unlock();
  if (store_ && store_->catalog.outbox() != nullptr) store_->catalog.outbox()->Await(deadline);
}

void CheckpointCache::Close() {
  std::unique_lock lock(mutex_);
  if (std::exchange(is_closing_, true)) return;
  lock.unlock();
  worker_ = std::jthread();
  lock.lock();
  for (const Handle& entry : std::vector(entries_.begin(), entries_.end())) {
    // A reply may come back as other tokens, and then the end of its prompt is needed.
    const size_t followers = Followers(entry);
    const bool may_be_needed =
        followers == 0 || (followers == 1 && entry->place == Place::kPrompt && entry->checkpoint.scope().is_by_tokens);
    if (entry->is_dropped || !entry->may_be_stored || entry->is_superseded || !may_be_needed) continue;
    lock.unlock();
    Save(entry, true);
    lock.lock();
    if (std::exchange(entry->has_failed_to_save, false) && followers == 0) ++counts_.lost_sessions;
  }
  lock.unlock();
  try {
    if (store_) store_->catalog.Close();
  } catch (const Error& error) {
    warn_(error.what());
  }
}

void CheckpointCache::FillIn(ServiceStats& stats) {
  const std::scoped_lock lock(mutex_);
  for (const Handle& entry : entries_)
    ++(entry->needs_disk() ? stats.checkpoints_on_disk : stats.checkpoints_in_memory);
  stats.memory_limit = ledger_->limit();
  stats.memory_bytes = ledger_->bytes();
  stats.peak_memory_bytes = ledger_->peak_bytes();
  stats.spilled_bytes = ledger_->disk_bytes();
  stats.snapshots_loaded = counts_.snapshots_loaded;
  stats.lost_sessions = counts_.lost_sessions;
  const Outbox::Counts uploads =
      store_ && store_->catalog.outbox() != nullptr ? store_->catalog.outbox()->counts() : Outbox::Counts();
  stats.snapshots_saved = store_ ? store_->catalog.saved.load() : 0;
  stats.snapshots_waiting = uploads.waiting;
  stats.failed_saves = counts_.failed_saves + uploads.failures;
}

}  // namespace kvsift

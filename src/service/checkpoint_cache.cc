#include "service/checkpoint_cache.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <utility>

#include "base/files.h"
#include "base/machine.h"
#include "base/strings.h"

namespace kvsift {
namespace {

/// Each may hold a file open, and a process may have only 1,024.
constexpr size_t kMaxEntries = 512;
/// Of the checkpoints that precede a new one: enough to regenerate a reply or edit the last turn without the disk.
constexpr size_t kEarlierInMemory = 2;
/// Of the same: the newest are never thinned out, nor are the oldest, which end a system prompt and a document.
constexpr size_t kNewestKept = 6;
constexpr size_t kOldestKept = 2;
/// Fewer tokens are read sooner than they are fetched.
constexpr size_t kLeastArchived = 16;
/// A snapshot is written only if it adds this share of its text, since each holds the whole cache.
constexpr size_t kLeastGrowth = 64;

}  // namespace

/// All but `checkpoint`, `place` and `holds` is guarded by the cache's mutex.
class CheckpointCache::Entry {
 public:
  const Checkpoint checkpoint;
  const Place place;
  std::shared_ptr<const Sequence> sequence = nullptr;
  std::shared_ptr<std::FILE> file = nullptr;
  size_t file_bytes = 0;
  uint64_t number = 0;
  bool awaits_archive = false;
  bool awaits_disk = false;
  bool is_superseded = false;  // It goes once it is archived, and none holds it.
  bool has_failed_to_save = false;
  bool is_dropped = false;
  std::atomic<size_t> holds = 0;

  /// One that has spilled every entry would free nothing by being written again.
  bool holds_memory() const { return sequence && sequence->cache.bytes() > 0; }
};

CheckpointCache::CheckpointCache(const ServiceOptions& options, const SharedRoom& room)
    : on_warning_(options.on_warning),
      disk_bytes_(options.disk_bytes),
      pool_(std::make_shared<PagePool>(room.memory, [this] { return Reclaim(); })),
      spill_file_(room.spill_file) {
  if (!options.store.empty())
    archive_ =
        std::make_unique<Archive>(options.store, options.disk_bytes, std::bind_front(&CheckpointCache::Warn, this),
                                  std::bind_front(&CheckpointCache::NewFile, this));
  saver_ = std::jthread([this](const std::stop_token& stop) { SaveInTurn(stop); });
  mover_ = std::jthread([this](const std::stop_token& stop) { MoveInTurn(stop); });
  spill_file_->ReclaimWith([this] {
    const std::scoped_lock lock(mutex_);
    return DropSpilled();
  });
}

CheckpointCache::~CheckpointCache() { Close(); }

void CheckpointCache::Warn(const std::string& message) const {
  if (on_warning_) on_warning_(message);
}

void CheckpointCache::WarnOnce(const std::string& message) {
  std::unique_lock lock(mutex_);
  if (message.empty() || !warnings_.insert(message).second) return;
  lock.unlock();
  Warn(message);
}

CheckpointCache::Match CheckpointCache::Find(const Scope& scope, const ServedPrompt& prompt) const {
  const std::scoped_lock lock(mutex_);
  Match best;
  for (const Handle& entry : entries_) {
    const Checkpoint& checkpoint = entry->checkpoint;
    if (checkpoint.scope().id != scope.id) continue;
    best.shared_tokens = std::max(best.shared_tokens, prompt.transcript.TokensWithin(checkpoint.SharedBytes(prompt)));
    const Reach reach = checkpoint.ReachIn(prompt);
    // A file is read whole, which takes longer than a few tokens do.
    const auto worth = [](const Handle& one, Reach far) {
      return one->sequence ? far.prompt_tokens : Excess(far.prompt_tokens, one->checkpoint.tokens() / 128);
    };
    if (worth(entry, reach) <= (best.entry ? worth(best.entry, best.reach) : 0)) continue;
    best.entry = entry;
    best.reach = reach;
    best.bytes = entry->sequence ? entry->sequence->cache.bytes() : 0;
    best.held_entries = static_cast<size_t>(std::ceil(checkpoint.stats().entries_mean));
    if (entry->sequence) best.held_entries = Excess(best.held_entries, checkpoint.tokens() - reach.kept_tokens);
  }
  return best;
}

void CheckpointCache::Retrieve(const Scope& scope, const ServedPrompt& prompt, const Model& model) {
  if (!archive_) return;
  const size_t size = prompt.tokens.size();
  const size_t least = Find(scope, prompt).reach.prompt_tokens + std::max(kLeastArchived, size / kLeastGrowth) - 1;
  if (least >= size) return;
  try {
    auto found = archive_->Find(scope, prompt.transcript, prompt.transcript.Offset(least));
    if (!found) return;
    Add(scope, std::move(found->text), found->file, model);
    const std::scoped_lock lock(mutex_);
    ++loaded_;
  } catch (const Cancelled&) {
    throw;
  } catch (const std::exception& error) {
    Warn(Cat("no snapshot could be fetched: ", error.what()));
  }
}

std::optional<Sequence> CheckpointCache::Open(const Handle& entry, const Plan& plan) {
  std::unique_lock lock(mutex_);
  if (entry->is_dropped) return std::nullopt;
  entries_.splice(entries_.end(), entries_, std::ranges::find(entries_, entry));
  entry->awaits_disk = false;
  if (entry->sequence) return *entry->sequence;
  const std::shared_ptr<std::FILE> file = entry->file;
  lock.unlock();
  try {
    Sequence sequence = CacheFile(file, "a checkpoint").Load(plan, pool_);
    lock.lock();
    if (!entry->is_dropped) entry->sequence = std::make_shared<Sequence>(sequence);
    return sequence;
  } catch (const MemoryError&) {
    throw;
  } catch (const std::runtime_error& error) {
    Warn(Cat("a checkpoint cannot be read back: ", error.what()));
    lock.lock();
    Drop(entry);
    return std::nullopt;
  }
}

CheckpointCache::Handle CheckpointCache::Add(const Scope& scope, std::string text, Sequence sequence, Place place) {
  // Only the same prompt again needs them, and they are as large as a short cache.
  if (place != Place::kPrompt) sequence.logits = std::vector<float>();
  // A prompt that can start from it brings them again.
  sequence.cache.images().ForgetAll();
  const Handle entry(new Entry{{scope, std::move(text), sequence}, place});
  entry->awaits_archive = archive_ && sequence.cache.tokens_seen() >= kLeastArchived;
  entry->sequence = std::make_shared<Sequence>(std::move(sequence));
  const std::scoped_lock lock(mutex_);
  Insert(entry);
  return entry;
}

CheckpointCache::Handle CheckpointCache::Add(const Scope& scope, std::string text, const CacheFile& file,
                                             const Model& model) {
  const Handle entry(new Entry{{scope, std::move(text), file, model}, Place::kDocument});
  entry->file = file.file();
  entry->file_bytes = file.info().file_bytes;
  const std::scoped_lock lock(mutex_);
  Insert(entry);
  return entry;
}

void CheckpointCache::Insert(const Handle& entry) {
  std::vector<Handle> earlier;
  std::ranges::copy_if(entries_, std::back_inserter(earlier), [&](const Handle& other) {
    return !other->is_superseded && other->checkpoint.Precedes(entry->checkpoint);
  });
  std::ranges::sort(earlier, std::greater(), [](const Handle& one) { return one->checkpoint.text().size(); });
  size_t nearer = 0;
  for (const Handle& other : earlier) {
    const bool is_covered = entry->checkpoint.Covers(other->checkpoint);
    const bool is_old = !is_covered && ++nearer > kEarlierInMemory;
    // An old reply can be regenerated from the one before it.
    other->is_superseded = is_covered || (is_old && other->place == Place::kPrompt);
    other->awaits_disk = is_old && other->holds_memory();
  }
  std::erase_if(earlier, [](const Handle& other) { return other->is_superseded; });
  ThinOut(earlier, entry->checkpoint.text().size());
  entry->number = ++added_;
  entries_.push_back(entry);
  Trim();
  changed_.notify_all();
}

void CheckpointCache::ThinOut(std::span<const Handle> earlier, size_t end) {
  const auto distance = [&](size_t index) { return end - earlier[index]->checkpoint.text().size(); };
  for (size_t index = kNewestKept, nearer = index - 1; index + kOldestKept < earlier.size(); ++index) {
    if (distance(index + 1) > 2 * distance(nearer)) {
      nearer = index;
      continue;
    }
    earlier[index]->is_superseded = true;
  }
}

bool CheckpointCache::EndsConversation(const Handle& entry) const {
  const auto follows = [&](const Handle& other) {
    return other != entry && !other->is_superseded && entry->checkpoint.Precedes(other->checkpoint);
  };
  return entry->place == Place::kReply && !entry->is_superseded && std::ranges::none_of(entries_, follows);
}

void CheckpointCache::Drop(const Handle& entry) {
  if (!entry->is_dropped && (entry->awaits_archive || entry->has_failed_to_save) && EndsConversation(entry)) ++lost_;
  entry->sequence = nullptr;
  entry->file = nullptr;
  entry->is_dropped = true;
  entries_.remove(entry);
  changed_.notify_all();
}

bool CheckpointCache::DropSpilled(const Handle& spared) {
  const auto idle = std::ranges::find_if(entries_, [&](const Handle& entry) {
    return entry != spared && entry->sequence && entry->sequence->cache.spill() != nullptr;
  });
  if (idle == entries_.end()) return false;
  Drop(Handle(*idle));
  return true;
}

void CheckpointCache::Trim() {
  for (const Handle& entry : std::vector(entries_.begin(), entries_.end())) {
    if (entry->is_superseded && !entry->awaits_archive && entry->holds == 0) Drop(entry);
  }
  while (spill_file_->bytes() > disk_bytes_ && !entries_.empty() && DropSpilled(Handle(entries_.back()))) {
  }
  while (entries_.size() > kMaxEntries) Drop(Handle(entries_.front()));
  size_t bytes = 0;
  for (const Handle& entry : std::vector(entries_.rbegin(), entries_.rend())) {
    bytes += entry->file_bytes;
    if (bytes <= disk_bytes_ || entry->file_bytes == 0) continue;
    entry->file = nullptr;
    entry->file_bytes = 0;
    if (!entry->sequence) Drop(entry);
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
    if (other->checkpoint.Precedes(entry->checkpoint)) Drop(other);
  }
}

size_t CheckpointCache::Erase(const Handle& entry) {
  const std::scoped_lock archiving(archive_mutex_);
  // First, so that its failure changes nothing here.
  if (archive_) archive_->Erase(entry->checkpoint);
  const std::scoped_lock lock(mutex_);
  for (const Handle& other : std::vector(entries_.begin(), entries_.end())) {
    if (!other->checkpoint.Precedes(entry->checkpoint)) continue;
    other->awaits_archive = other->has_failed_to_save = false;
    if (other == entry || other->holds == 0) Drop(other);
  }
  return entry->checkpoint.tokens();
}

std::shared_ptr<std::FILE> CheckpointCache::Write(const Handle& entry, const std::scoped_lock<std::mutex>& /*disk*/) {
  std::unique_lock lock(mutex_);
  if (entry->file || !entry->sequence) return entry->file;
  const std::shared_ptr<const Sequence> sequence = entry->sequence;
  lock.unlock();
  const Scope& scope = entry->checkpoint.scope();
  const std::shared_ptr<std::FILE> file = NewFile();
  try {
    WriteCacheFile(file.get(), *sequence,
                   {"conversation", scope.pins, Archive::NameOf(scope, entry->checkpoint.text())});
  } catch (const std::system_error& error) {
    throw Error(Cat("cannot write to the spill folder: ", error.code().message(), ". Give another --spill-dir."));
  }
  lock.lock();
  if (entry->is_dropped) return file;
  entry->file = file;
  entry->file_bytes = FileSize(file.get());
  Trim();
  return file;
}

std::shared_ptr<std::FILE> CheckpointCache::FileOf(const Handle& entry) {
  return Write(entry, std::scoped_lock(disk_mutex_));
}

void CheckpointCache::MoveToDisk(const Handle& entry, const std::scoped_lock<std::mutex>& disk) {
  bool has_failed = false;
  try {
    Write(entry, disk);
  } catch (const std::exception& error) {
    Warn(Cat("an idle checkpoint is forgotten: ", error.what()));
    has_failed = true;
  }
  const std::scoped_lock lock(mutex_);
  failed_saves_ += has_failed ? 1 : 0;
  entry->sequence = nullptr;
  entry->awaits_disk = false;
  if (!entry->file) Drop(entry);
}

bool CheckpointCache::Reclaim() {
  const size_t before = pool_->bytes();
  const std::scoped_lock disk(disk_mutex_);
  if (pool_->bytes() < before) return true;
  std::unique_lock lock(mutex_);
  const auto idle = std::ranges::find_if(entries_, &Entry::holds_memory);
  if (idle == entries_.end()) return false;
  const Handle entry = *idle;  // NOLINT(performance-unnecessary-copy-initialization): it outlives the lock.
  lock.unlock();
  MoveToDisk(entry, disk);
  return true;
}

CheckpointCache::Handle CheckpointCache::NextForRoom() const {
  if (pool_->limit() - pool_->bytes() >= wanted_room_) return nullptr;
  const auto idle =
      std::ranges::find_if(entries_, [&](const Handle& entry) { return entry != spared_ && entry->holds_memory(); });
  return idle != entries_.end() ? *idle : nullptr;
}

bool CheckpointCache::AskForRoom(size_t bytes, const Handle& spared) {
  const std::scoped_lock lock(mutex_);
  wanted_room_ = bytes;
  spared_ = spared;
  if (!NextForRoom()) return true;
  changed_.notify_all();
  return false;
}

void CheckpointCache::MoveInTurn(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  Handle next;
  const auto find_next = [&] {
    const auto old = std::ranges::find_if(entries_, &Entry::awaits_disk);
    next = old != entries_.end() ? *old : NextForRoom();
    return next != nullptr;
  };
  for (; changed_.wait(lock, stop, find_next) && !stop.stop_requested(); lock.lock()) {
    lock.unlock();
    MoveToDisk(std::exchange(next, nullptr), std::scoped_lock(disk_mutex_));
    TrimHeap();
  }
}

void CheckpointCache::SaveToArchive(const Handle& entry, bool is_exact) {
  const std::scoped_lock archiving(archive_mutex_);
  const Checkpoint& checkpoint = entry->checkpoint;
  bool has_failed = false;
  try {
    const bool may_be_near = !is_exact && !checkpoint.stats().saw_question;
    if (archive_ && !archive_->Holds(checkpoint, may_be_near ? checkpoint.text().size() / kLeastGrowth : 0)) {
      if (const std::shared_ptr<std::FILE> file = FileOf(entry)) archive_->Put(checkpoint, file.get());
    }
  } catch (const std::exception& error) {
    Warn(Cat("a snapshot was not saved: ", error.what()));
    has_failed = true;
  }
  const std::scoped_lock lock(mutex_);
  failed_saves_ += has_failed ? 1 : 0;
  entry->has_failed_to_save = has_failed;
  entry->awaits_archive = false;
  Trim();
  changed_.notify_all();
}

void CheckpointCache::SaveInTurn(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  Handle next;
  const auto find_next = [&] {
    for (const Handle& entry : entries_) {
      if (entry->awaits_archive && (!next || entry->number < next->number)) next = entry;
    }
    return next != nullptr;
  };
  for (; changed_.wait(lock, stop, find_next); lock.lock()) {
    lock.unlock();
    SaveToArchive(std::exchange(next, nullptr), false);
    TrimHeap();
  }
}

void CheckpointCache::AwaitArchive(std::chrono::milliseconds patience) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  std::unique_lock lock(mutex_);
  const auto is_due = [last = added_](const Handle& entry) { return entry->awaits_archive && entry->number <= last; };
  changed_.wait_until(lock, deadline, [&] { return std::ranges::none_of(entries_, is_due); });
  lock.unlock();
  if (archive_) archive_->AwaitUploads(deadline);
}

void CheckpointCache::Close() {
  std::unique_lock lock(mutex_);
  if (std::exchange(is_closing_, true)) return;
  lock.unlock();
  mover_ = std::jthread();
  saver_ = std::jthread();
  if (!archive_) return;
  lock.lock();
  for (const Handle& entry : std::vector(entries_.begin(), entries_.end())) {
    if (entry->is_dropped || entry->checkpoint.tokens() < kLeastArchived || !EndsConversation(entry)) continue;
    lock.unlock();
    SaveToArchive(entry, true);
    lock.lock();
    if (!entry->is_dropped && std::exchange(entry->has_failed_to_save, false)) ++lost_;
  }
  lock.unlock();
  archive_->Close();
}

void CheckpointCache::FillIn(ServiceStats& stats) const {
  const std::scoped_lock lock(mutex_);
  for (const Handle& entry : entries_)
    ++(entry->holds_memory() ? stats.checkpoints_in_memory : stats.checkpoints_on_disk);
  stats.memory_limit = pool_->limit();
  stats.memory_bytes = pool_->bytes();
  stats.peak_memory_bytes = pool_->peak_bytes();
  stats.snapshots_loaded = loaded_;
  stats.failed_saves = failed_saves_;
  stats.spilled_bytes = spill_file_->bytes();
  stats.lost_sessions = lost_;
  if (archive_) archive_->AddCountsTo(stats);
}

}  // namespace kvsift

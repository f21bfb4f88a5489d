#pragma once
#include <condition_variable>
#include <list>
#include <set>
#include <thread>

#include "kvsift/service.h"
#include "service/checkpoint.h"
#include "service/shared_runs.h"

namespace kvsift {

/// A service's checkpoints, and the thread that saves them to its store. Their segments are the ledger's to move; when
/// that asks, the rest of each goes to a file with no name. Safe to use from several threads.
class CheckpointCache {
 public:
  static constexpr size_t kMaxEntries = 512;

  /// Where in a request a checkpoint was made.
  enum class Place : uint8_t { kDocument, kPrompt, kReply };
  struct Entry;
  using Handle = std::shared_ptr<Entry>;

  struct Match {
    Handle entry;  // Null if none helps.
    Reach reach;
    size_t held_entries = 0;   // Per head, after going back to the reach.
    size_t shared_tokens = 0;  // The longest start of the prompt that any checkpoint has seen,
    Handle nearest = nullptr;  // and that one.
    bool is_in_memory = true;  // Opening it waits for no disk.
  };
  /// A checkpoint, and the runs of a prompt that it has elsewhere.
  struct Donor {
    Handle entry;
    std::vector<SharedRun> runs;
  };
  struct Label {
    Scope scope;
    std::string text;
    std::string thread;
    Place place = Place::kDocument;
    bool may_be_stored = true;
    bool has_moved = false;  // Some of its entries were made for another text.
  };

  CheckpointCache(const ServiceOptions& options, std::shared_ptr<Ledger> ledger);
  ~CheckpointCache();

  const std::shared_ptr<Ledger>& ledger() const { return ledger_; }
  bool has_store() const { return store_.has_value(); }
  Store* store() { return store_ ? &*store_ : nullptr; }
  /// The most that idle caches take on disk.
  size_t disk_bytes() const { return disk_bytes_; }

  /// One that has moved entries serves only if it saves `least_moved_run` more tokens, and that is not 0.
  Match Find(const Scope& scope, const Transcript& prompt, size_t least_moved_run = 0) const;
  /// The best of the few that start most like the prompt, for its tokens from `start` on.
  Donor FindDonor(const Scope& scope, const Transcript& prompt, size_t start, size_t least_run) const;
  /// Brings in the store's longest start of the prompt, if that saves much. A failure is only reported.
  void Retrieve(const Scope& scope, const Transcript& prompt, const SavedText& tokens, const Plan& plan);
  /// A fork of the checkpoint, or none if it has gone or cannot be read. Throws MemoryError.
  std::optional<Sequence> Open(const Handle& entry, const Plan& plan);
  Handle Add(Label label, Sequence sequence);
  Handle Add(Label label, const CacheFile& file, const Plan& plan, std::vector<Extent> extents = {});
  /// Writes all of it as a .kvs file. Unset if it has gone. Throws Error or std::system_error.
  std::optional<SlotFile> Write(const Handle& entry, std::FILE* file, const std::string& note);

  /// The same checkpoint, which no later one replaces while this handle or a copy lives.
  static Handle Hold(const Handle& entry);
  /// With all of its conversation.
  void Forget(const Handle& entry);
  /// The same in the store too, but for what others hold. Returns its tokens. Throws Error.
  size_t Erase(const Handle& entry);

  /// Waits until the store has all the checkpoints added so far, or until `patience` runs out.
  void AwaitStore(std::chrono::milliseconds patience);
  /// Saves the end of each conversation exactly, and ends the thread.
  void Close();
  /// Passes on a warning that many requests may have, the first time.
  void WarnOnce(const std::string& message);
  void FillIn(ServiceStats& stats);

 private:
  /// Frees the memory that an entry holds outside segments.
  void MoveDown(const Handle& entry);
  bool MoveIdlestDown();
  /// Forgets the idlest for which this holds, if any.
  bool DropIdlest(bool (Entry::*is_candidate)() const);
  void Save(const Handle& entry, bool is_last);
  void WorkInTurn(const std::stop_token& stop);

  // Each is called with `mutex_` held.
  Handle Insert(const Handle& entry);
  /// Those that it leads to, and that are not superseded.
  size_t Followers(const Handle& entry) const;
  void Drop(const Handle& entry);
  void Trim();

  const std::function<void(const std::string&)> warn_;
  const size_t disk_bytes_;
  const std::shared_ptr<Ledger> ledger_;
  std::optional<Store> store_;
  /// Held while the store changes, so that nothing is saved after its erasure. It is taken first.
  std::mutex store_mutex_;
  std::mutex moving_;  // It is taken before `mutex_`.
  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  std::list<Handle> entries_;  // The one that was used longest ago is first.
  std::set<std::string> warnings_;
  uint64_t added_ = 0;
  bool is_closing_ = false;
  ServiceStats counts_;
  std::jthread worker_;
};

/// All from `sequence` on is guarded by the cache's mutex.
struct CheckpointCache::Entry {
  bool has_own_memory() const { return sequence && sequence->cache.own_bytes() > 0; }
  bool is_on_device() const { return sequence && sequence->cache.own_bytes() > sequence->cache.own_bytes(true); }
  bool has_memory() const { return sequence && sequence->cache.bytes() > 0; }
  bool needs_disk() const { return !sequence || sequence->cache.full().streamed() > 0; }
  bool has_disk() const { return parts.state || sequence->cache.full().disk_bytes() > 0; }

  const Checkpoint checkpoint;
  const std::string thread;
  const Place place;
  const std::shared_ptr<const Plan> plan;
  const bool may_be_stored;
  const bool has_moved = false;
  std::shared_ptr<const Sequence> sequence = nullptr;  // It has this, or a state in `parts`, or both.
  SplitCache parts = {};
  PagePool::Lease lease = nullptr;
  uint64_t number = 0;
  bool awaits_store = false;
  bool awaits_disk = false;
  bool was_opened = false;
  bool is_superseded = false;  // It goes once it is stored, and none holds it.
  bool has_failed_to_save = false;
  bool is_dropped = false;
  std::atomic<size_t> holds = 0;
};

}  // namespace kvsift

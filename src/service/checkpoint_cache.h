#pragma once
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <set>
#include <thread>

#include "kvsift/service.h"
#include "service/archive.h"
#include "session/planner.h"

namespace kvsift {

/// A service's checkpoints, each in memory, in a file with no name, or both; and the threads that move them to disk
/// and copy them to the archive. Safe to use from several threads.
class CheckpointCache {
 public:
  /// Where in a request a checkpoint was made.
  enum class Place : uint8_t { kDocument, kPrompt, kReply };

  class Entry;
  using Handle = std::shared_ptr<Entry>;

  struct Match {
    Handle entry;  // Null if none helps.
    Reach reach;
    size_t held_entries = 0;   // Per head, after going back to the reach.
    size_t bytes = 0;          // That it has in memory.
    size_t shared_tokens = 0;  // The longest start of the prompt that any checkpoint has seen.
  };

  CheckpointCache(const ServiceOptions& options, const SharedRoom& room);
  ~CheckpointCache();

  /// Its pages are taken from the idle checkpoints when it runs out.
  const std::shared_ptr<PagePool>& pool() const { return pool_; }
  /// Has the idlest moved to disk in the background until the pool has these bytes free, so that it need not wait for
  /// the disk. Returns whether that is done, as far as it can be.
  bool AskForRoom(size_t bytes, const Handle& spared = nullptr);

  Match Find(const Scope& scope, const ServedPrompt& prompt) const;
  /// Brings in the archive's best snapshot for the prompt, if that saves much. A failure is only reported.
  void Retrieve(const Scope& scope, const ServedPrompt& prompt, const Model& model);
  /// A fork of the checkpoint, or none if it has gone or cannot be read. Throws MemoryError.
  std::optional<Sequence> Open(const Handle& entry, const Plan& plan);

  Handle Add(const Scope& scope, std::string text, Sequence sequence, Place place);
  Handle Add(const Scope& scope, std::string text, const CacheFile& file, const Model& model);
  /// Null if it has gone. Throws Error.
  std::shared_ptr<std::FILE> FileOf(const Handle& entry);
  /// The same checkpoint, which no later one replaces while this handle or a copy lives.
  static Handle Hold(const Handle& entry);
  /// With all that precede it.
  void Forget(const Handle& entry);
  /// The same with their snapshots, but for those that others hold. Returns its tokens. Throws Error.
  size_t Erase(const Handle& entry);

  /// Waits until the archive has all the checkpoints added so far, or until `patience` runs out.
  void AwaitArchive(std::chrono::milliseconds patience);
  /// Saves the newest checkpoint of each conversation exactly, and ends the threads.
  void Close();

  /// For a cache that leaves memory. Throws DiskError.
  File NewFile() const { return spill_file_->NewNeighbour(); }

  /// Passes on a warning that many requests may have, the first time.
  void WarnOnce(const std::string& message);

  void FillIn(ServiceStats& stats) const;

 private:
  bool Reclaim();
  /// Forgets the idlest checkpoint that has spilled, if any. The caller holds `mutex_`.
  bool DropSpilled(const Handle& spared = nullptr);
  /// Takes `disk_mutex_`'s lock as proof.
  std::shared_ptr<std::FILE> Write(const Handle& entry, const std::scoped_lock<std::mutex>& disk);
  void MoveToDisk(const Handle& entry, const std::scoped_lock<std::mutex>& disk);
  void SaveToArchive(const Handle& entry, bool is_exact);
  void SaveInTurn(const std::stop_token& stop);
  void MoveInTurn(const std::stop_token& stop);
  void Warn(const std::string& message) const;

  // Each is called with `mutex_` held.
  void Insert(const Handle& entry);
  /// Each checkpoint holds its whole text, so one for every turn would take memory as the square of a chat's length.
  /// Those that stay are never further apart than they are from the `end`. `earlier` has the nearest first.
  void ThinOut(std::span<const Handle> earlier, size_t end);
  /// Null if the pool has the room that was asked for, or none can give any.
  Handle NextForRoom() const;
  bool EndsConversation(const Handle& entry) const;
  void Drop(const Handle& entry);
  void Trim();

  const std::function<void(const std::string&)> on_warning_;
  const size_t disk_bytes_;
  std::unique_ptr<Archive> archive_;
  const std::shared_ptr<PagePool> pool_;
  const std::shared_ptr<SpillFile> spill_file_;

  /// Held while the archive changes, so that nothing is saved after its erasure. It is taken first.
  std::mutex archive_mutex_;
  /// Held while a sequence is written, which keeps its pages alive. It is taken before `mutex_`.
  std::mutex disk_mutex_;
  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  std::list<Handle> entries_;  // The one that was used longest ago is first.
  std::set<std::string> warnings_;
  uint64_t added_ = 0;
  bool is_closing_ = false;
  size_t wanted_room_ = 0;
  Handle spared_;
  size_t loaded_ = 0;
  size_t failed_saves_ = 0;
  size_t lost_ = 0;
  std::jthread saver_;
  std::jthread mover_;
};

}  // namespace kvsift

#pragma once
#include <atomic>
#include <memory>
#include <optional>
#include <semaphore>
#include <string>

#include "kvsift/service.h"
#include "service/checkpoint.h"
#include "store/outbox.h"

namespace kvsift {

/// Checkpoints in a store, where other processes find them by name: the scope, the text's length, and its digest.
/// Those for S3 go through an outbox. Everything throws Error. Safe to use from several threads.
class Archive {
 public:
  /// A store that is only down is reported to `warn`. Downloads go into what `new_file` gives.
  Archive(const std::string& address, size_t most_bytes, Outbox::Warn warn, std::function<File()> new_file);

  static std::string NameOf(const Scope& scope, std::string_view text);

  struct Found {
    CacheFile file;
    std::string text;
  };
  /// The snapshot of the longest start of the prompt, if it has more than `least_bytes`. One that is damaged is
  /// removed, so that it can be saved again, and is reported.
  std::optional<Found> Find(const Scope& scope, const Transcript& prompt, size_t least_bytes) const;

  /// Whether a snapshot holds all of the checkpoint's text but at most `slack` bytes.
  bool Holds(const Checkpoint& checkpoint, size_t slack) const;
  void Put(const Checkpoint& checkpoint, std::FILE* file);
  /// Removes the snapshots of every start of its text.
  void Erase(const Checkpoint& checkpoint);

  /// Until what was put is in the store, or has failed to get there.
  void AwaitUploads(std::chrono::steady_clock::time_point deadline);
  void Close();
  void AddCountsTo(ServiceStats& stats) const;

 private:
  /// With kWhatAnswers, the outbox will do when the store fails.
  enum class Asking : uint8_t { kOutboxAlone, kWhatAnswers, kAll };

  /// The lengths, longest first, of the text's starts that have a snapshot.
  std::vector<size_t> SavedStarts(const Scope& scope, std::string_view text, size_t least_bytes, Asking asking) const;
  void OpenS3(const std::string& address, std::function<File()> new_file);
  /// Those of the first format, whatever their scope: none can be matched to a model or an owner any more.
  void EraseOldStarts(std::string_view text);
  /// Then removes the snapshots that were used longest ago, until the rest fit.
  void Store(const std::string& name, std::FILE* file);

  std::unique_ptr<SnapshotStore> store_;
  size_t most_bytes_;
  Outbox::Warn warn_;
  std::atomic<size_t> stored_ = 0;
  /// A listing's memory grows with the store, so only a few are made at once.
  mutable std::counting_semaphore<> listings_{4};
  std::optional<Outbox> outbox_;  // Last, since its thread uses the others.
};

}  // namespace kvsift

#pragma once
#include <memory>
#include <optional>
#include <string>

#include "service/checkpoint.h"
#include "store/snapshot_store.h"

namespace kvsift {

/// Checkpoints in a store, where other processes find them by name: the scope, the text's length, and its digest.
/// Everything throws Error. Safe to use from several threads.
class Archive {
 public:
  Archive(const std::string& address, size_t most_bytes);

  static std::string NameOf(const Scope& scope, std::string_view text);

  struct Found {
    CacheFile file;
    std::string text;
  };
  /// The snapshot of the longest start of the prompt, if it has more than `least_bytes`. One that is damaged is
  /// removed, so that it can be saved again, and is reported to `warn`.
  std::optional<Found> Find(const Scope& scope, const Transcript& prompt, size_t least_bytes,
                            const std::function<void(const std::string&)>& warn) const;

  /// Whether a snapshot holds all of the checkpoint's text but at most `slack` bytes.
  bool Holds(const Checkpoint& checkpoint, size_t slack) const;
  /// Then removes the snapshots that were used longest ago, until the rest fit.
  void Put(const Checkpoint& checkpoint, std::FILE* file) const;

 private:
  /// The lengths, longest first, of the snapshots that claim to be in the scope, with their names.
  std::vector<std::pair<size_t, std::string>> Lengths(const Scope& scope) const;

  std::unique_ptr<SnapshotStore> store_;
  size_t most_bytes_;
};

}  // namespace kvsift

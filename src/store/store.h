#pragma once
#include <map>
#include <optional>

#include "store/cache_file.h"
#include "store/catalog.h"
#include "store/scope.h"

namespace kvsift {

/// A sequence in two parts: its full cache, and a .kvs file with all else. Either may be missing.
struct SplitCache {
  /// Seals a copy of the sequence, and writes the rest in `folder`. Throws DiskError.
  static SplitCache Of(Sequence sequence, const CacheLabel& label, const std::string& folder);

  std::vector<Extent> extents;
  std::shared_ptr<std::FILE> state = nullptr;
  std::string note = {};  // The state's, if it was fetched.
};

/// Keeps caches by name, in a folder or in S3, where other processes find them. A segment is written once for all the
/// texts that start alike. Everything throws Error. Safe to use from several threads.
class Store {
 public:
  Store(StoreOptions options, const std::shared_ptr<Ledger>& ledger)
      : catalog(std::move(options), ledger), ledger_(ledger) {}

  /// The files that hold a start of a transcript.
  struct Offer {
    size_t bytes = 0;
    std::vector<StoredName> files;  // The segments in order, and then any state.
  };
  /// The longest, unless it has fewer than `least_bytes`.
  Offer Find(const Scope& scope, const Transcript& text, const CacheShape& shape, size_t least_bytes);
  /// What is done with a segment's pages as it is fetched. With neither, damage shows in the pass that reads them.
  enum class Pages : uint8_t { kLoad, kCheck, kLeave };
  /// A damaged file is removed, so that it can be saved again.
  SplitCache Fetch(const Offer& offer, std::string_view text, const CacheShape& shape, Pages pages);

  /// Whether a state holds all of the text but at most `slack` bytes.
  bool HasState(const Scope& scope, std::string_view text, size_t slack) const;
  /// Writes what it lacks, and thins out the text's earlier states.
  void Save(const Scope& scope, std::string_view text, const std::string& thread, const SplitCache& cache);
  /// Removes all that was saved for this text's conversation, but for what the `others` start with.
  /// `spelled` gives its bytes, by which earlier releases named their files.
  void Erase(const Scope& scope, std::string_view text, const std::string& thread,
             std::span<const std::string_view> others, const std::function<std::string()>& spelled);

  Catalog catalog;

 private:
  /// Appends the segment that takes the offer furthest, and returns whether there is one.
  bool Extend(Offer& offer, std::vector<StoredName>& unused, const Namer& namer, std::string_view text,
              const CacheShape& shape) const;
  std::shared_ptr<Segment> Open(const StoredName& name, const std::shared_ptr<const IndexedShape>& shape, Pages pages);
  /// The longest first.
  std::vector<StoredName> StatesOf(const Scope& scope, const Namer& namer) const;

  const std::shared_ptr<Ledger> ledger_;
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<Segment>> open_;  // By their names' stems, so that each is in memory once.
};

/// Of a text's checkpoints, given by how far each is from its end and the nearest first, those that can go. The ones
/// that stay are never further apart than they are from the end, so they are few.
std::vector<size_t> ThinnedOut(std::span<const size_t> distances);

/// The sequence that a SplitCache holds. Without a state, it has read the first tokens of `text`.
Sequence Rejoin(const SplitCache& cache, const Plan& plan, const std::shared_ptr<Ledger>& ledger, SavedText text);

}  // namespace kvsift

#pragma once
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "cache/layer_store.h"
#include "cache/spill/segment.h"

namespace kvsift {

inline constexpr size_t kMaxBlockPages = 64;

/// Where entries are spilled, and how they are streamed back.
struct SpillSettings {
  std::shared_ptr<SpillFile> file = nullptr;  // Null: they can only be read from a saved cache.
  size_t block_pages = 1;
  size_t buffers = 3;  // Of a block each. They take memory only while the disk is in use.
};

/// The entries of a sequence's first tokens, on disk, for every head that grows with the text. A copy is a fork.
/// Whatever touches the disk throws as a Segment does, and then has changed nothing.
class Spill {
 public:
  /// The first entries of a segment.
  struct Extent {
    std::shared_ptr<Segment> segment;
    size_t entries;

    size_t pages() const { return DivideUp(entries, kPageEntries); }
  };

  /// `page_bytes` has one for each head.
  Spill(SpillSettings settings, std::vector<size_t> page_bytes, std::vector<Extent> extents = {});

  const SpillSettings& settings() const { return settings_; }
  size_t size() const { return size_; }
  size_t bytes() const;
  size_t buffer_bytes() const;
  /// In order. Only the last can end within a page.
  std::span<const Extent> extents() const { return extents_; }

  /// Adds the first `count` of the entries that `source` gives for each head.
  void Append(size_t count, const std::function<HostEntries(size_t head)>& source,
              const std::shared_ptr<PagePool>& pool, const ParallelFor& parallel);
  void Truncate(size_t entries);

  /// Shows a head's pages in order. It takes nothing from a pool, so it may run while one makes room.
  void ForEachPage(size_t head, const std::function<void(std::byte* page)>& visit,
                   SlotRange pages = {0, SIZE_MAX}) const;

 private:
  /// The pages [begin, end) of a segment, whose first page is the sequence's page `first_page`.
  struct Stretch {
    Segment* segment;
    size_t first_page;
    size_t begin;
    size_t end;
    std::shared_ptr<Segment> origin;  // If set, the pages before `begin` are copied from there.
  };

  /// Claims the pages that bring `extents` to `total` entries.
  std::vector<Stretch> Extend(std::vector<Extent>& extents, size_t total) const;
  void WriteHead(size_t head, std::span<const Stretch> stretches, const HostEntries& source, size_t total,
                 std::byte* buffer) const;

  SpillSettings settings_;
  std::vector<size_t> page_bytes_;
  std::vector<Extent> extents_;
  size_t size_ = 0;
};

/// Fills `page`, the sequence's page of that `index`, with those of its tokens that `source` has: the `tokens`.
void CopyIntoPage(const HostEntries& source, TokenRange tokens, size_t index, std::byte* page);

}  // namespace kvsift

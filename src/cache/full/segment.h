#pragma once
#include <compare>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "cache/entries.h"
#include "cache/full/ledger.h"
#include "cache/images/image_parts.h"
#include "cache/page_list.h"
#include "platform/read_queue.h"

namespace kvsift {

/// No segment crosses a multiple of this many tokens, and attention sums each such *span* apart.
inline constexpr size_t kSpanTokens = 512;

uint32_t PageChecksum(std::span<const std::byte> page);

/// Every head's entries for a run of tokens that starts a page. They never change, so forks share them; only their home
/// does. The first pages may be in memory, and all may be in a file. Safe to use from several threads.
///
/// What touches the disk throws DiskError; or DamagedData, where a .kvs file is at fault.
class Segment {
 public:
  using Pages = std::vector<PageList>;  // By head.
  using Visitor = std::function<void(std::byte* page)>;

  struct Home {
    std::shared_ptr<const DiskFile> file;
    std::vector<size_t> offsets;      // By head.
    std::vector<uint32_t> checksums;  // By head and page.
    PagePool::Lease lease = nullptr;  // Null in a .kvs file.
  };

  /// `keys` are those of its tokens, from token `first` on.
  Segment(std::shared_ptr<Ledger> ledger, std::shared_ptr<const IndexedShape> shape, size_t first, std::string keys)
      : ledger_(std::move(ledger)), shape_(std::move(shape)), first_(first), keys_(std::move(keys)) {}
  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;
  ~Segment() { Place(Pages()); }

  /// A new segment is given one of these. Place returns the pages that it has replaced.
  std::weak_ptr<const Pages> Place(Pages pages);
  void Place(Home home);
  /// The same for a file that FileOf gave.
  void Place(std::FILE* file, const std::string& name);

  /// Of such a file. It has each head's pages in turn, the keys, and the pages' checksums.
  static size_t FileBytes(const CacheShape& shape, size_t entries);
  static std::string KeysIn(std::FILE* file, const CacheShape& shape, size_t entries);
  /// A file with its first `entries`: its own, or else one that it writes in `folder`.
  File FileOf(size_t entries, const std::string& folder);

  const IndexedShape& shape() const { return *shape_; }
  const std::string& keys() const { return keys_; }
  size_t first() const { return first_; }
  size_t size() const { return keys_.size() / kKeyBytes; }
  size_t pages() const { return DivideUp(size(), kPageEntries); }
  size_t page_bytes(HeadId id) const { return shape_->layout(id.layer).bytes(); }
  size_t resident_pages() const { return resident_pages_; }
  bool is_on_disk() const { return is_on_disk_; }

  static size_t Count(const Pages& pages) { return pages.empty() ? 0 : pages[0].size(); }
  /// Those in memory, which stay there while the result lives. Nothing may allocate from the ledger meanwhile.
  std::shared_ptr<const Pages> Pin() const;
  /// Frees its last pages in memory, after writing it if that is not done.
  std::weak_ptr<const Pages> Evict(size_t pages);
  /// Brings its first pages into memory. Throws MemoryError too.
  void Load(size_t pages);
  void ForEachPage(HeadId id, SlotRange pages, const Visitor& visit) const;

  struct Need {
    Priority priority;
    uint64_t used;
    uint16_t spread;  // So that what is streamed lies evenly among what is not.
    auto operator<=>(const Need&) const = default;
  };
  Need need() const;
  /// It has the user's priority for as long as that lives.
  void Use(const std::weak_ptr<const Priority>& user, uint64_t time);

  /// The memory that reading some pages of a head takes.
  static constexpr size_t BufferBytes(size_t pages, size_t page_bytes) {
    return (pages * page_bytes / kSectorBytes + 2) * kSectorBytes;
  }
  /// The two halves of such a read. The pages end where its needed bytes do.
  DiskRead Locate(HeadId id, SlotRange pages, std::byte* buffer) const;
  void Check(HeadId id, SlotRange pages, const std::byte* read) const;

 private:
  Home Write(size_t entries, const std::string& folder) const;
  /// Keeps the file that it writes as its home.
  void WriteOnce(const std::string& folder);
  Home HomeIn(std::shared_ptr<const DiskFile> file, size_t entries) const;

  const std::shared_ptr<Ledger> ledger_;
  const std::shared_ptr<const IndexedShape> shape_;
  const size_t first_;
  const std::string keys_;
  std::mutex writing_;
  std::mutex loading_;
  Home home_;  // Set once, before `is_on_disk_`.
  std::atomic<bool> is_on_disk_ = false;
  std::atomic<size_t> resident_pages_ = 0;
  mutable std::mutex mutex_;  // Guards all below.
  std::shared_ptr<const Pages> pages_ = std::make_shared<Pages>();
  std::weak_ptr<const Priority> user_;
  uint64_t used_ = 0;
};

/// The first entries of a segment.
struct Extent {
  std::shared_ptr<Segment> segment;
  size_t entries;

  size_t end() const { return segment->first() + entries; }
  size_t pages() const { return DivideUp(entries, kPageEntries); }
  size_t resident_pages() const { return std::min(pages(), segment->resident_pages()); }
};

/// Makes a list that starts at token 0 end at `tokens`, or before.
void TruncateExtents(std::vector<Extent>& extents, size_t tokens);

}  // namespace kvsift

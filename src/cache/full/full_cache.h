#pragma once
#include <memory>
#include <span>
#include <vector>

#include "cache/full/segment.h"
#include "cache/layer_store.h"

namespace kvsift {

/// Every entry of the layers that grow with the text: a list of segments, and an open *tail* that passes write to.
/// Attention reads the segments up to where the tail starts. A copy is a fork. What throws has changed no entry.
///
/// On a device, the tail holds every entry. Otherwise all of the cache is on the host, whatever its layers' devices.
class FullCache {
 public:
  FullCache(std::shared_ptr<const IndexedShape> shape, std::shared_ptr<Ledger> ledger);

  size_t size() const { return tail_start_ + tail_size(); }
  size_t tail_start() const { return tail_start_; }
  size_t tail_size() const { return tail_[0]->size(0); }
  LayerStore& tail(size_t layer) const { return *tail_[layer]; }
  bool is_on_host() const { return is_on_host_; }
  /// Whether a pass has to fetch entries, from the disk or over a bus.
  bool is_remote() const { return streamed() > 0 || (is_on_host_ && !shape_->is_on_host()); }
  /// They may reach into the tail.
  const std::vector<Extent>& extents() const { return extents_; }
  size_t sealed() const { return extents_.empty() ? 0 : extents_.back().end(); }

  /// The entries per head that a pass reads from disk.
  size_t streamed() const;
  size_t tail_bytes(bool only_host) const { return BytesOf(tail_, only_host); }
  size_t segment_bytes() const { return DivideUp(tail_start_ - streamed(), kPageEntries) * shape_->page_row_bytes(); }
  size_t disk_bytes() const;
  /// The tokens whose entries are in memory.
  Slots ResidentTokens() const;
  /// In order. The last may have unused slots.
  void ForEachPage(HeadId id, const Segment::Visitor& visit) const { ForEachPage(id, {0, size()}, visit); }
  /// Those that hold any of these tokens.
  void ForEachPage(HeadId id, TokenRange tokens, const Segment::Visitor& visit) const;

  /// As in LayerStore. The tail must start a page: see Reopen.
  void Reserve(size_t entries);
  void Append(EntryTag tag);
  void Truncate(size_t tokens);
  /// Makes these all that it holds. Only an empty cache starts on the devices.
  void Adopt(std::vector<Extent> extents);

  /// Makes segments of the entries up to token `end`, whose keys `keys_of` gives. On the host they take over the tail's
  /// pages. A device keeps its own, and the segments get copies.
  void Seal(size_t end, const std::function<std::string(TokenRange)>& keys_of);
  /// Frees the tail, all of which must be sealed. The new one is on the host.
  void DropTail();
  /// Fills an empty tail with the entries of the last page.
  void Reopen() { Refill(RoundDown(tail_start_, kPageEntries), true, 0); }
  /// Fills it with all the entries, on the devices and with `room` for more.
  void MoveToDevices(size_t room) { Refill(0, false, room); }

  /// Each goes on until the segments have this many entries per head in memory. Load leaves `spare_bytes` free.
  void Evict(size_t entries);
  void Load(size_t entries, size_t spare_bytes);
  /// Tells the ledger that its segments are in use.
  void Use(const std::weak_ptr<const Priority>& user) const;

 private:
  /// The least needed first.
  std::vector<Extent> ByNeed() const;
  Segment::Pages PagesOf(TokenRange run, const std::shared_ptr<PagePool>& pool) const;
  /// Gives a new segment its entries. From a device they go on to the disk, if the host has no room.
  void Fill(Segment& segment, TokenRange run) const;
  void Refill(size_t first, bool is_on_host, size_t room);

  std::shared_ptr<const IndexedShape> shape_;
  std::shared_ptr<Ledger> ledger_;
  std::vector<Extent> extents_;
  size_t tail_start_ = 0;
  std::vector<LayerPtr> tail_;
  bool is_on_host_ = true;
};

}  // namespace kvsift

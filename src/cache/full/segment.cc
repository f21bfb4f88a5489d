#include "cache/full/segment.h"

#include <cstring>
#include <utility>

#include "base/digest.h"
#include "base/strings.h"
#include "cache/paged_head_file.h"

namespace kvsift {
namespace {

size_t PagesBytes(const CacheShape& shape, size_t entries) {
  return DivideUp(entries, kPageEntries) * shape.page_row_bytes();
}

}  // namespace

uint32_t PageChecksum(std::span<const std::byte> page) { return static_cast<uint32_t>(Checksum(page)); }

void TruncateExtents(std::vector<Extent>& extents, size_t tokens) {
  while (!extents.empty() && extents.back().segment->first() >= tokens) extents.pop_back();
  if (!extents.empty()) extents.back().entries -= SaturatingSub(extents.back().end(), tokens);
}

size_t Segment::FileBytes(const CacheShape& shape, size_t entries) {
  size_t checksums = 0;
  for (const LayerShape& layer : shape.layers) checksums += layer.kv_heads * DivideUp(entries, kPageEntries);
  return RoundUp(PagesBytes(shape, entries) + entries * kKeyBytes + checksums * sizeof(uint32_t), kSectorBytes);
}

std::string Segment::KeysIn(std::FILE* file, const CacheShape& shape, size_t entries) {
  RequireSound(FileSize(file) == FileBytes(shape, entries), "its length");
  std::string keys(entries * kKeyBytes, '\0');
  ByteReader(file, PagesBytes(shape, entries), FileSize(file)).Bytes(keys.data(), keys.size());
  return keys;
}

std::weak_ptr<const Segment::Pages> Segment::Place(Pages pages) {
  const size_t count = Count(pages);
  auto placed = std::make_shared<const Pages>(std::move(pages));
  const std::scoped_lock lock(mutex_);
  ledger_->segment_bytes += (count - resident_pages_.exchange(count)) * shape_->page_row_bytes();
  return std::exchange(pages_, std::move(placed));
}

void Segment::Place(Home home) {
  home_ = std::move(home);
  is_on_disk_ = true;
}

Segment::Home Segment::HomeIn(std::shared_ptr<const DiskFile> file, size_t entries) const {
  Home home{std::move(file), {}, {}, ledger_->ChargeDisk(FileBytes(*shape_, entries))};
  for (size_t offset = 0; const HeadId id : shape_->ids)
    home.offsets.push_back(std::exchange(offset, offset + DivideUp(entries, kPageEntries) * page_bytes(id)));
  return home;
}

void Segment::Place(std::FILE* file, const std::string& name) {
  Home home = HomeIn(std::make_shared<DiskFile>(file, name), size());
  home.checksums.resize(shape_->ids.size() * pages());
  ByteReader(file, PagesBytes(*shape_, size()) + keys_.size(), FileSize(file))
      .Bytes(home.checksums.data(), home.checksums.size() * sizeof(uint32_t));
  Place(std::move(home));
}

Segment::Home Segment::Write(size_t entries, const std::string& folder) const {
  Home home = HomeIn(std::make_shared<DiskFile>(folder), entries);
  DiskWriter out(*home.file);
  for (const HeadId id : shape_->ids) {
    std::vector<std::byte> copy(page_bytes(id));
    size_t left = entries;
    ForEachPage(id, {0, DivideUp(entries, kPageEntries)}, [&](const std::byte* page) {
      std::memcpy(copy.data(), page, copy.size());
      if (left < kPageEntries) ClearUnused(shape_->layout(id.layer), copy.data(), left);
      left -= kPageEntries;
      home.checksums.push_back(PageChecksum(copy));
      out.Add(copy);
    });
  }
  out.Add(std::as_bytes(std::span(keys_).first(entries * kKeyBytes)));
  out.Add(std::as_bytes(std::span(home.checksums)));
  out.Finish();
  return home;
}

void Segment::WriteOnce(const std::string& folder) {
  const std::scoped_lock lock(writing_);
  if (!is_on_disk_) Place(Write(size(), folder));
}

File Segment::FileOf(size_t entries, const std::string& folder) {
  if (entries == size()) WriteOnce(folder);
  return (entries == size() && home_.lease.use_count() > 0 ? home_.file : Write(entries, folder).file)->Buffered();
}

std::shared_ptr<const Segment::Pages> Segment::Pin() const {
  const std::scoped_lock lock(mutex_);
  return pages_;
}

std::weak_ptr<const Segment::Pages> Segment::Evict(size_t pages) {
  if (!is_on_disk_) {
    ledger_->RequireDisk(FileBytes(*shape_, size()));
    WriteOnce(ledger_->Folder());
  }
  Pages kept = *Pin();
  const size_t count = SaturatingSub(Count(kept), pages);
  for (PageList& head : kept) head.Truncate(count);
  return Place(std::move(kept));
}

void Segment::Load(size_t pages) {
  // Or forks that ask at once would each make a copy.
  const std::scoped_lock lock(loading_);
  Pages loaded = *Pin();
  const size_t before = Count(loaded);
  if (pages <= before) return;
  for (const HeadId id : shape_->ids) {
    if (loaded.size() == id.index) loaded.emplace_back(ledger_, page_bytes(id));
    loaded[id.index].PrepareWrite(before, pages);
    std::byte* const* next = loaded[id.index].data() + before;
    ForEachPage(id, {before, pages}, [&](const std::byte* page) { std::memcpy(*next++, page, page_bytes(id)); });
  }
  Place(std::move(loaded));
}

void Segment::ForEachPage(HeadId id, SlotRange pages, const Visitor& visit) const {
  const std::shared_ptr<const Pages> resident = Pin();
  for (; pages.begin < std::min(pages.end, Count(*resident)); ++pages.begin)
    visit((*resident)[id.index].data()[pages.begin]);
  if (pages.size() == 0) return;
  const Sectors buffer = AllocateSectors(BufferBytes(pages.size(), page_bytes(id)));
  const DiskRead read = Locate(id, pages, buffer.get());
  read.file->Read(read.offset, read.sectors, read.needed);
  std::byte* first = &buffer[read.needed - pages.size() * page_bytes(id)];
  Check(id, pages, first);
  for (size_t page = 0; page < pages.size(); ++page) visit(first + page * page_bytes(id));
}

Segment::Need Segment::need() const {
  uint16_t spread = 0;  // The span's number, with its bits reversed.
  for (size_t bit = 0; bit < 16; ++bit) spread |= (first_ / kSpanTokens >> bit & 1) << (15 - bit);
  const std::scoped_lock lock(mutex_);
  const std::shared_ptr<const Priority> user = user_.lock();
  return {user ? *user : Priority::kIdle, used_, spread};
}

void Segment::Use(const std::weak_ptr<const Priority>& user, uint64_t time) {
  const std::scoped_lock lock(mutex_);
  user_ = user;
  used_ = time;
}

DiskRead Segment::Locate(HeadId id, SlotRange pages, std::byte* buffer) const {
  const size_t offset = home_.offsets[id.index] + pages.begin * page_bytes(id);
  const size_t needed = offset % kSectorBytes + pages.size() * page_bytes(id);
  return {home_.file.get(), RoundDown(offset, kSectorBytes), {buffer, RoundUp(needed, kSectorBytes)}, needed};
}

void Segment::Check(HeadId id, SlotRange pages, const std::byte* read) const {
  for (size_t page = pages.begin; page < pages.end; ++page, read += page_bytes(id)) {
    if (PageChecksum({read, page_bytes(id)}) == home_.checksums[id.index * this->pages() + page]) continue;
    const std::string fault = Cat(home_.file->name(), " is damaged: a page's checksum does not match.");
    if (home_.lease.use_count() > 0) throw DiskError(fault);
    throw DamagedData(fault);
  }
}

}  // namespace kvsift

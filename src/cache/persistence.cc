// KvCache::Save and Load. docs/files.md gives the layout.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "cache/kv_cache.h"

namespace kvsift {
namespace {

/// Tags are stored apart, so that what was kept can be read without the pages.
constexpr size_t kTagBytes = PageLayout::kMovesOffset;

constexpr int64_t kLastPosition = int64_t{1} << 30;

/// A sliding layer's may be negative, once the others have been renumbered.
bool IsPosition(int64_t position) { return position >= -kLastPosition / 2 && position <= kLastPosition; }

/// Clears the slots from `used` on, in `rows` rows that each have `width` bytes for every slot of a page.
void ClearSlots(std::byte* first_row, size_t rows, size_t width, size_t used) {
  for (size_t row = 0; row < rows; ++row) {
    std::memset(first_row + (row * kPageEntries + used) * width, 0, (kPageEntries - used) * width);
  }
}

/// Unused slots hold what the page held before, which may be another user's.
void SavePage(const ByteWriter& out, const PageLayout& layout, const std::byte* page, size_t used) {
  std::vector<std::byte> copy;
  if (used < kPageEntries) {
    copy.assign(page, page + layout.bytes());
    page = copy.data();
    if (layout.has_moves) ClearSlots(&copy[PageLayout::kMovesOffset], 1, sizeof(int32_t), used);
    for (const PageSection section : {layout.residuals(), layout.values(), layout.keys()}) {
      ClearSlots(copy.data() + section.offset, section.blocks(), sizeof(uint16_t), used);
    }
    for (const PageSection section : {layout.residuals(), layout.values()}) {
      ClearSlots(copy.data() + section.elements_offset(), 1, section.entry_bytes(), used);
    }
    const PageSection keys = layout.keys();
    ClearSlots(&copy[keys.elements_offset()], keys.elements(), ElementBytes(keys.type), used);
  }
  out.Bytes(page + kTagBytes, layout.bytes() - kTagBytes);
}

PageLayout LayoutOfPage(const PagedHead& head, size_t page) {
  return page < head.narrow_pages ? head.layout.Narrowed(head.narrow_channels.size()) : head.layout;
}

void SaveEntries(const ByteWriter& out, const PagedHead& head) {
  for (size_t slot = 0; slot < head.size; ++slot) out.Bytes(&head.tag(slot).position, sizeof(int32_t));
  for (size_t first = 0; first < head.size; first += kPageEntries) {
    SavePage(out, LayoutOfPage(head, first / kPageEntries), head.page(first), head.size - first);
  }
}

void LoadEntries(ByteReader& in, PageList& pages, PagedHead head, std::span<const uint32_t> sources) {
  RequireSound(head.size <= in.remaining() / sizeof(int32_t), "a head's length");
  std::vector<int32_t> positions(head.size);
  in.Bytes(positions.data(), positions.size() * sizeof(int32_t));
  RequireSound(std::ranges::all_of(positions, [](int32_t at) { return IsPosition(at); }), "a position");
  for (size_t page = 0; page * kPageEntries < head.size; ++page) {
    const size_t bytes = LayoutOfPage(head, page).bytes();
    pages.PrepareWrite(page, page + 1);
    if (page < head.narrow_pages) pages.ShortenNext(bytes, [](std::byte* /*from*/, std::byte* /*to*/) {});
    in.Bytes(pages.data()[page] + kTagBytes, bytes - kTagBytes);
  }
  head.pages = pages.data();
  for (size_t slot = 0; slot < head.size; ++slot) {
    head.tag(slot) = {sources[slot], positions[slot]};
    // A key moves from one position to another, so adding later moves cannot overflow.
    if (head.layout.has_moves) RequireSound(IsPosition(int64_t{positions[slot]} - head.move(slot)), "a key's move");
  }
}

template <typename Item>
bool AscendsBelow(const std::vector<Item>& items, size_t end) {
  return std::ranges::adjacent_find(items, std::greater_equal()) == items.end() &&
         (items.empty() || items.back() < end);
}

}  // namespace

std::vector<uint32_t> KvCache::Sources(HeadId id) const {
  const PagedHead head = Pages(id);
  std::vector<uint32_t> sources(head.size);
  for (size_t slot = 0; slot < head.size; ++slot) sources[slot] = head.tag(slot).source;
  return sources;
}

std::vector<uint32_t> KvCache::LoadSources(ByteReader& in, size_t tokens) {
  std::vector<uint32_t> sources = in.Array<uint32_t>("a head's length");
  RequireSound(AscendsBelow(sources, tokens), "an entry's token");
  return sources;
}

void KvCache::Save(const ByteWriter& out) const {
  RequireNotTorn();
  for (const HeadId id : ids_) out.Array(Sources(id));
  for (const HeadId id : ids_) {
    const Head& head = heads_[id.index];
    out.Number(head.prompt_entries);
    out.Array(head.channels);
    out.Number(head.pages.short_pages());
    if (devices_[id.layer]) {
      SaveEntries(out, Copy(id, SlotsFrom(0, head.size)).head());
    } else {
      SaveEntries(out, Pages(id));
    }
    out.Number(head.original_entries);
    SaveEntries(out, {shape_.layout(id.layer), head.original.data(), head.original_entries});
    for (size_t slot = 0; shape_.has_notes && slot < head.size; ++slot) out.Bytes(&Notes(id, slot), sizeof(EntryNotes));
  }
  queries_.Save(out, tokens_seen_);
  inputs_.Save(out, tokens_seen_);
  out.Number(logs_.size());
  for (const auto& [key, log] : logs_) {
    out.Array(key);
    out.Number(log.follows_entries ? 1 : 0);
    out.Number(log.end);
    for (const HeadLog& head : log.heads) out.Array(head.Read());
  }
  for (const KvCache& sliding : bounded_.sliding) sliding.Save(out);
  if (shape_.bounded.recurrent_bytes > 0 && tokens_seen_ > 0) bounded_.recurrent->Save(out);
}

void KvCache::LoadHead(ByteReader& in, HeadId id, std::span<const uint32_t> sources) {
  Head& head = heads_[id.index];
  const PageLayout layout = shape_.layout(id.layer);
  head.prompt_entries = in.Number(tokens_seen_, "a prompt's length");
  head.channels = in.Array<uint16_t>("a key's width");
  RequireSound(AscendsBelow(head.channels, layout.key_size), "a key's channel");
  const size_t narrow = in.Number(head.channels.empty() ? 0 : sources.size() / kPageEntries, "the narrow pages' count");
  if (DeviceLayer* device = on_device(id.layer)) {
    RequireSound(narrow == 0, "the narrow pages' count");
    PageList staged(std::make_shared<PagePool>(), layout.bytes());
    LoadEntries(in, staged, {layout, nullptr, sources.size()}, sources);
    Upload({layout, staged.data(), sources.size()}, *device, id.head, SlotsFrom(0, sources.size()));
    const size_t pages = DivideUp(sources.size(), kPageEntries);
    head.pages.PrepareWrite(0, pages);
    for (size_t page = 0; page < pages; ++page) std::memcpy(head.pages.data()[page], staged.data()[page], kTagBytes);
  } else {
    LoadEntries(in, head.pages, {layout, nullptr, sources.size(), nullptr, narrow, head.channels}, sources);
  }
  head.size = sources.size();
  head.original_entries = in.Number(narrow > 0 ? 0 : std::min(kPageEntries, head.size), "the unrotated keys' count");
  LoadEntries(in, head.original, {layout, nullptr, head.original_entries}, sources);
  PrepareNotes(head, 0, head.size);
  for (size_t slot = 0; shape_.has_notes && slot < head.size; ++slot) {
    EntryNotes& notes = Notes(id, slot);
    in.Bytes(&notes, sizeof notes);
    RequireSound(std::isfinite(notes.mass) && std::isfinite(notes.tokens) && notes.tokens > 0, "an entry's weight");
  }
}

void KvCache::Load(ByteReader& in, size_t tokens) {
  tokens_seen_ = tokens;
  std::vector<std::vector<uint32_t>> sources(ids_.size());
  for (std::vector<uint32_t>& head : sources) head = LoadSources(in, tokens);
  for (size_t layer = 0; layer < devices_.size(); ++layer) {
    if (!devices_[layer]) continue;
    std::vector<size_t> sizes;
    for (const HeadId id : head_ids({layer, layer + 1})) sizes.push_back(sources[id.index].size());
    devices_[layer] = DeviceLayerPtr(shape_.layers[layer].device->Allocate(shape_.layout(layer), sizes, pool_));
  }
  for (const HeadId id : ids_) LoadHead(in, id, sources[id.index]);
  queries_.Load(in, tokens);
  inputs_.Load(in, tokens);
  for (size_t left = in.Number(in.remaining(), "the logs' count"); left > 0; --left) {
    const std::string key = in.Text("a log's name");
    RequireSound(!logs_.contains(key), "a log's name");
    Log& log = OpenLog(key, in.Number(1, "a log's kind") == 1);
    log.end = in.Number(kLastPosition, "a log's end");
    for (const HeadId id : ids_) {
      const std::vector<float> values = in.Array<float>("a log's length");
      RequireSound(!log.follows_entries || values.size() <= heads_[id.index].size, "a log's length");
      log.heads[id.index].Write(0, values);
    }
  }
  for (KvCache& sliding : bounded_.sliding) {
    sliding.Load(in, tokens);
    const size_t size = sliding.heads_.front().size;
    const auto is_plain = [&](const Head& head) {
      return head.size == size && head.channels.empty() && head.original_entries == 0;
    };
    RequireSound(size >= std::min(tokens, shape_.bounded.window()) && std::ranges::all_of(sliding.heads_, is_plain),
                 "a window's length");
  }
  if (shape_.bounded.recurrent_bytes > 0 && tokens > 0) {
    bounded_.recurrent = shape_.bounded.make_recurrent(pool_);
    bounded_.recurrent->Load(in);
  }
}

}  // namespace kvsift

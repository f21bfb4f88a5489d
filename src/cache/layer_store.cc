#include "cache/layer_store.h"

#include <array>
#include <cstring>
#include <utility>

#include "cache/device/device.h"
#include "cache/paged_head_file.h"
#include "cache/window/sliding_store.h"
#include "kernels/entries.h"
#include "kernels/gather.h"
#include "kernels/key_pages.h"

namespace kvsift {
namespace {

using Key = std::array<float, kMaxHeadSize>;

Matrix ReadRows(EntryPart part, const PagedHead& head, SlotRange slots) {
  Matrix rows(slots.size(), part == EntryPart::kKey ? head.layout.key_size : head.layout.value_size);
  for (size_t row = 0; row < rows.rows(); ++row)
    (part == EntryPart::kKey ? ReadKey : ReadValue)(head, slots.begin + row, rows[row].data());
  return rows;
}

void WriteRows(const PagedHead& head, const Rewrite& rewrite) {
  for (size_t row = 0; row < rewrite.slots.size(); ++row)
    (rewrite.part == EntryPart::kKey ? WriteKey : WriteValue)(head, rewrite.slots[row], rewrite.rows[row].data());
}

/// Fills a page from one whose keys have other channels. `convert` turns each old key into the new one.
PageList::Copier KeyConverter(PageLayout old_layout, PageLayout new_layout,
                              const std::function<void(const Key&, Key&)>& convert) {
  return [=](std::byte* from, std::byte* to) {
    std::memcpy(to, from, old_layout.keys().offset);
    Key old_key{};
    Key new_key{};
    for (size_t slot = 0; slot < kPageEntries; ++slot) {
      ReadKey({old_layout, &from, kPageEntries}, slot, old_key.data());
      convert(old_key, new_key);
      WriteKey({new_layout, &to, kPageEntries}, slot, new_key.data());
    }
  };
}

}  // namespace

LayerStore::LayerStore(LayerForm form, std::shared_ptr<PagePool> pool, std::optional<PageLayout> own_pages)
    : form_(std::move(form)),
      pool_(std::move(pool)),
      paged_(own_pages.value_or(form_.layout)),
      heads_(form_.shape.kv_heads, {PageList(pool_, paged_.bytes()), PageList(pool_, form_.layout.bytes())}) {}

std::vector<uint32_t> LayerStore::Sources(size_t head) const {
  const PagedHead pages = Pages(head);
  std::vector<uint32_t> sources(pages.size);
  for (size_t slot = 0; slot < pages.size; ++slot) sources[slot] = pages.tag(slot).source;
  return sources;
}

size_t LayerStore::host_bytes() const {
  size_t total = 0;
  for (const Head& head : heads_) total += head.pages.bytes() + head.original.bytes();
  return total;
}

void LayerStore::Reserve(size_t entries) {
  for (Head& head : heads_)
    head.pages.PrepareWrite(head.size / kPageEntries, DivideUp(head.size + entries, kPageEntries));
}

void LayerStore::Append(EntryTag tag) {
  for (Head& head : heads_) PagedHead{paged_, head.pages.data(), 0}.tag(head.size++) = tag;
}

void LayerStore::DropNewest(size_t entries) {
  for (Head& head : heads_) head.pages.Truncate(DivideUp(head.size -= entries, kPageEntries));
}

void LayerStore::MovePathFirst(DraftTree tree, const DraftTree::Path& path) {
  for (size_t head = 0; head < heads_.size(); ++head) GatherPath(Pages(head), tree, path, Pages(head));
}

void LayerStore::DropOldest(size_t pages) {
  for (Head& head : heads_) {
    head.pages.DropFirst(pages);
    head.size -= pages * kPageEntries;
  }
}

Matrix LayerStore::Read(EntryPart part, const EntrySet& entries, SlotRange slots) const {
  if (part == EntryPart::kValue) return ReadRows(part, entries.pages, slots);
  Matrix keys(slots.size(), shape().key_size);
  hwy::AlignedVector<float> page(UnpackedFloats(paged_));
  for (size_t slot = slots.begin; slot < slots.end; ++slot) {
    if (slot == slots.begin || slot % kPageEntries == 0)
      UnpackKeys(entries.pages, RoundDown(slot, kPageEntries), page.data());
    const std::span<float> key = keys[slot - slots.begin];
    for (size_t c = 0; c < key.size(); ++c) key[c] = page[c * kPageEntries + slot % kPageEntries];
  }
  return keys;
}

void LayerStore::Norms(EntryPart part, const EntrySet& entries, std::span<float> norms) const {
  if (part == EntryPart::kKey) return KeyNorms(entries.pages, norms);
  Key value{};
  for (size_t slot = 0; slot < norms.size(); ++slot) {
    ReadValue(entries.pages, slot, value.data());
    norms[slot] = Norm(std::span(value).first(shape().value_size));
  }
}

void LayerStore::ProjectKeys(const EntrySet& entries, std::span<const float> direction,
                             std::span<float> products) const {
  kvsift::ProjectKeys(entries.pages, direction.data(), products);
}

void LayerStore::Weigh(const EntrySet& entries, const AttendJob& job, std::span<const float> factors, Tally tally,
                       std::span<float> mass) const {
  hwy::AlignedVector<float> scratch(MassScratchFloats(paged_, entries.pages.size));
  AttendWithMass(job, factors.data(), scratch.data(), nullptr, mass.data(), tally);
}

void LayerStore::Write(size_t head, const Rewrite& rewrite) { WriteRows(Pages(head), rewrite); }

LooseHead LayerStore::Copy(size_t head, SlotRange range) const {
  LooseHead copy(form_.layout, range.size(), Pages(head).rope);
  GatherEntries(Pages(head), SlotsIn(range), 0, copy.head());
  Export(head, range, copy.head());
  return copy;
}

PageList LayerStore::Share(size_t head, SlotRange slots, const std::shared_ptr<PagePool>& pool) const {
  if (is_on_host()) return heads_[head].pages.Slice(slots.begin / kPageEntries, DivideUp(slots.end, kPageEntries));
  PageList pages(pool ? pool : std::make_shared<PagePool>(), form_.layout.bytes());
  pages.PrepareWrite(0, DivideUp(slots.size(), kPageEntries));
  for (size_t page = 0; page < pages.size(); ++page)
    std::memcpy(pages.data()[page], Pages(head).page(slots.begin + page * kPageEntries), paged_.bytes());
  Export(head, slots, {form_.layout, pages.data(), slots.size()});
  return pages;
}

void LayerStore::Prepend(std::span<const size_t> pages) {
  std::vector<PageList> blanks(heads_.size(), PageList(pool_, paged_.bytes()));
  for (size_t head = 0; head < heads_.size(); ++head) {
    heads_[head].pages.PrepareWrite(0, DivideUp(size(head), kPageEntries));
    blanks[head].PrepareWrite(0, pages[head]);
    for (size_t page = 0; page < pages[head]; ++page) std::memset(blanks[head].data()[page], 0, paged_.bytes());
  }
  for (size_t head = 0; head < heads_.size(); ++head) {
    heads_[head].pages.Prepend(std::move(blanks[head]));
    heads_[head].size += pages[head] * kPageEntries;
  }
}

void LayerStore::CopyIn(size_t head, const PagedHead& from, std::span<const EntryCopy> copies) {
  if (is_on_host() && from.layout.key_type == paged_.key_type && from.layout.value_type == paged_.value_type)
    return CopyEntries(from, copies, Pages(head));
  for (const EntryPart part : {EntryPart::kKey, EntryPart::kValue}) {
    Rewrite rewrite{part, {}, {copies.size(), part == EntryPart::kKey ? shape().key_size : shape().value_size}};
    for (const EntryCopy copy : copies) {
      (part == EntryPart::kKey ? ReadKey : ReadValue)(from, copy.from, rewrite.rows[rewrite.slots.size()].data());
      rewrite.slots.push_back(copy.to);
    }
    Write(head, rewrite);
  }
}

void LayerStore::CopyPagesIn(size_t head, size_t slot, const PagedHead& from) {
  for (size_t first = 0; first < from.size; first += kPageEntries)
    std::memcpy(Pages(head).page(slot + first), from.page(first), paged_.bytes());
  Import(head, slot, from);
}

void LayerStore::Blank(size_t entries, size_t /*room*/) {
  for (Head& head : heads_) head.size = 0;
  for (Head& head : heads_) {
    head.pages.Truncate(DivideUp(entries, kPageEntries));
    head.pages.PrepareWrite(0, DivideUp(entries, kPageEntries));
  }
  for (Head& head : heads_) head.size = entries;
}

std::vector<Rewrite> LayerStore::RewritesOf(size_t head, const HeadEdit& edit) const {
  std::vector<Rewrite> rewrites;
  Slots anchors;
  for (const Merge merge : edit.merges) {
    if (anchors.empty() || anchors.back() != merge.into) anchors.push_back(merge.into);
  }
  for (const EntryPart part : {EntryPart::kKey, EntryPart::kValue}) {
    if (anchors.empty()) break;
    Matrix rows = Read(part, {head, Pages(head)}, {0, size(head)});
    for (const Merge merge : edit.merges) {
      const std::span<float> mean = rows[merge.into];
      for (size_t c = 0; c < mean.size(); ++c) mean[c] += merge.share * (rows[merge.from][c] - mean[c]);
    }
    Rewrite& means = rewrites.emplace_back(Rewrite{part, anchors, {anchors.size(), rows.columns()}});
    for (size_t i = 0; i < anchors.size(); ++i) std::ranges::copy(rows[anchors[i]], means.rows[i].begin());
  }
  Rewrite& given = rewrites.emplace_back(Rewrite{EntryPart::kValue, {}, {edit.values.size(), shape().value_size}});
  for (const auto& [slot, value] : edit.values) {
    std::ranges::copy(value, given.rows[given.slots.size()].begin());
    given.slots.push_back(slot);
  }
  for (Rewrite& rewrite : rewrites) {
    for (uint32_t& slot : rewrite.slots) slot = edit.NewSlot(slot);
  }
  return rewrites;
}

void LayerStore::Edit(std::span<const HeadEdit> edits, const ParallelFor& parallel) {
  Rewrites rewrites(heads_.size());
  if (std::ranges::any_of(edits, [](const HeadEdit& edit) { return edit.merges.size() + edit.values.size() > 0; }))
    parallel(heads_.size(), [&](size_t head) { rewrites[head] = RewritesOf(head, edits[head]); });
  for (size_t head = 0; head < heads_.size(); ++head) {
    const HeadEdit& edit = edits[head];
    if (edit.kept && edit.FirstChanged() < edit.kept->size())
      heads_[head].pages.PrepareWrite(edit.FirstChanged() / kPageEntries, DivideUp(edit.kept->size(), kPageEntries));
  }
  Keep(edits, rewrites, parallel);
  DropNewest(0);
}

void LayerStore::Keep(std::span<const HeadEdit> edits, const Rewrites& rewrites, const ParallelFor& parallel) {
  parallel(heads_.size(), [&](size_t head) {
    const HeadEdit& edit = edits[head];
    if (!edit.kept) return;
    GatherEntries(Pages(head), *edit.kept, edit.FirstChanged(), Pages(head));
    heads_[head].size = edit.kept->size();
    for (const Rewrite& rewrite : rewrites[head]) WriteRows(Pages(head), rewrite);
  });
}

size_t LayerStore::EntriesToMove(size_t head, int32_t end) const {
  const PagedHead pages = Pages(head);
  size_t count = pages.size;
  while (count > 0 && pages.tag(count - 1).position == --end) --count;
  return count;
}

void LayerStore::PrepareRenumber(int32_t end, size_t lasting) {
  for (size_t index = 0; index < heads_.size(); ++index) {
    Head& head = heads_[index];
    const size_t count = EntriesToMove(index, end);
    if (count > 0 && lasting > head.original_entries && !paged_.has_moves) {
      const LooseHead copy = Copy(index, {0, std::min(lasting, head.size)});
      head.original.PrepareWrite(0, 1);
      std::memcpy(head.original.data()[0], copy.head().page(0), form_.layout.bytes());
      head.original_entries = copy.head().size;
    }
    head.pages.PrepareWrite(0, DivideUp(count, kPageEntries));
  }
}

void LayerStore::Renumber(int32_t end) {
  std::vector<std::vector<int32_t>> moves(heads_.size());
  for (size_t head = 0; head < heads_.size(); ++head) {
    const PagedHead pages = Pages(head);
    moves[head].resize(EntriesToMove(head, end));
    const SlotRange restored{0, std::min(moves[head].size(), heads_[head].original_entries)};
    Write(head, {EntryPart::kKey, SlotsIn(restored), ReadRows(EntryPart::kKey, Original(head), restored)});
    for (size_t slot = 0; slot < moves[head].size(); ++slot) {
      const int32_t from = (slot < restored.end ? Original(head) : pages).tag(slot).position;
      moves[head][slot] = (pages.tag(slot).position = end - static_cast<int32_t>(pages.size - slot)) - from;
    }
  }
  Rotate(moves);
}

void LayerStore::Rotate(std::span<const std::vector<int32_t>> moves) {
  for (size_t head = 0; head < moves.size(); ++head) {
    const PagedHead pages = Pages(head);
    for (size_t slot = 0; paged_.has_moves && slot < moves[head].size(); ++slot) pages.move(slot) += moves[head][slot];
    for (size_t first = 0; !paged_.has_moves && first < moves[head].size(); first += kPageEntries) {
      std::array<int32_t, kPageEntries> own{};
      std::copy_n(&moves[head][first], std::min(kPageEntries, moves[head].size() - first), own.begin());
      RotateKeys(form_.rope, own, paged_.key_type, pages.page(first) + paged_.keys().offset);
    }
  }
}

void LayerStore::Narrow(size_t index, std::vector<uint16_t> channels) {
  Head& head = heads_[index];
  const size_t full_pages = head.size / kPageEntries;
  // Later keys have every channel, so the page that they will share stays wide.
  head.pages.PrepareWrite(full_pages, DivideUp(head.size, kPageEntries));
  Key whole{};
  Key masked{};
  for (size_t slot = full_pages * kPageEntries; slot < head.size; ++slot) {
    ReadKey(Pages(index), slot, whole.data());
    for (const size_t channel : channels) masked[channel] = whole[channel];
    WriteKey(Pages(index), slot, masked.data());
  }
  head.channels = std::move(channels);
  const PageLayout narrow = paged_.Narrowed(head.channels.size());
  const PageList::Copier copy = KeyConverter(paged_, narrow, [&](const Key& from, Key& to) {
    for (size_t i = 0; i < head.channels.size(); ++i) to[i] = from[head.channels[i]];
  });
  while (head.pages.short_pages() < full_pages) head.pages.ShortenNext(narrow.bytes(), copy);
}

void LayerStore::Widen(size_t index) {
  Head& head = heads_[index];
  const auto spread = [&](const Key& from, Key& to) {
    for (size_t i = 0; i < head.channels.size(); ++i) to[head.channels[i]] = from[i];
  };
  while (head.pages.short_pages() > 0)
    head.pages.LengthenLast(KeyConverter(paged_.Narrowed(head.channels.size()), paged_, spread));
}

void LayerStore::Save(SectionWriter& out, size_t layer) const {
  for (size_t head = 0; head < heads_.size(); ++head) {
    const std::string name = HeadName(layer, head);
    out.Array(name + "tokens", Sources(head));
    out.Array(name + "channels", heads_[head].channels);
    out.Number(name + "narrow_pages", heads_[head].pages.short_pages());
    SavePages(out, name, is_on_host() ? Pages(head) : Copy(head, {0, size(head)}).head());
    out.Number(name + "original.entries", heads_[head].original_entries);
    SavePages(out, name + "original.", Original(head));
  }
}

void LayerStore::Resize(std::span<const size_t> sizes) {
  for (size_t head = 0; head < heads_.size(); ++head) heads_[head].size = sizes[head];
}

void LayerStore::Load(const SectionReader& in, size_t layer, size_t tokens) {
  std::vector<size_t> sizes(heads_.size());
  for (size_t head = 0; head < sizes.size(); ++head)
    sizes[head] = LoadSources(in, HeadName(layer, head), tokens).size();
  Resize(sizes);
  for (size_t index = 0; index < heads_.size(); ++index) {
    Head& head = heads_[index];
    const std::string name = HeadName(layer, index);
    const std::vector<uint32_t> sources = LoadSources(in, name, tokens);
    head.channels = in.Array<uint16_t>(name + "channels");
    RequireSound(AscendsBelow(head.channels, paged_.key_size), "a key's channel");
    const size_t narrow = in.Number(name + "narrow_pages", head.channels.empty() ? 0 : head.size / kPageEntries);
    head.original_entries = in.Number(name + "original.entries", narrow > 0 ? 0 : std::min(kPageEntries, head.size));
    LoadPages(in, name + "original.", Original(index), sources, head.original);
    PageList pages(is_on_host() ? pool_ : std::make_shared<PagePool>(), form_.layout.bytes());
    LoadPages(in, name, {form_.layout, nullptr, head.size, nullptr, narrow, head.channels}, sources, pages);
    if (is_on_host()) {
      head.pages = std::move(pages);
      continue;
    }
    head.pages.PrepareWrite(0, DivideUp(head.size, kPageEntries));
    CopyPagesIn(index, 0, {form_.layout, pages.data(), head.size});
  }
}

size_t BytesOf(const std::vector<LayerPtr>& layers, bool only_host) {
  size_t total = 0;
  for (const LayerPtr& layer : layers) total += only_host ? layer->host_bytes() : layer->bytes();
  return total;
}

std::vector<LayerPtr> MakeLayers(const CacheShape& shape, LayerRange range, const std::shared_ptr<PagePool>& pool) {
  std::vector<LayerPtr> layers;
  for (size_t index = range.begin; index < range.end; ++index) {
    Device* device = shape.layer(index).device;
    layers.emplace_back(device != nullptr ? device->MakeLayer(shape.Form(index), pool)
                                          : MakeStore<LayerStore>(shape.Form(index), pool));
  }
  return layers;
}

std::vector<LayerPtr> MakeTail(const CacheShape& shape, bool is_on_host, const std::shared_ptr<PagePool>& pool) {
  std::vector<LayerPtr> layers;
  for (size_t index = 0; index < shape.layers.size(); ++index) {
    LayerForm form = shape.Form(index);
    form.is_whole = true;
    Device* device = is_on_host ? nullptr : form.shape.device;
    layers.emplace_back(device != nullptr ? device->MakeLayer(std::move(form), pool)
                                          : std::make_unique<LayerStore>(std::move(form), pool));
  }
  return layers;
}

}  // namespace kvsift

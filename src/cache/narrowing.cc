// KvCache::Narrow and Widen: pages that store only some channels of their keys.
#include <algorithm>
#include <array>
#include <cstring>

#include "cache/kv_cache.h"
#include "kernels/entries.h"

namespace kvsift {
namespace {

using Key = std::array<float, kMaxHeadSize>;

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

void KvCache::Narrow(HeadId id, std::vector<uint16_t> channels) {
  Head& head = heads_[id.index];
  const PageLayout wide = shape_.layout(id.layer);
  const PageLayout narrow = wide.Narrowed(channels.size());
  const size_t full_pages = head.size / kPageEntries;
  // Later keys have every channel, so the page that they will share stays wide.
  head.pages.PrepareWrite(full_pages, DivideUp(head.size, kPageEntries));
  Key whole{};
  Key masked{};
  for (size_t slot = full_pages * kPageEntries; slot < head.size; ++slot) {
    ReadKey(Pages(id), slot, whole.data());
    for (const size_t channel : channels) masked[channel] = whole[channel];
    WriteKey(Pages(id), slot, masked.data());
  }
  head.channels = std::move(channels);
  const PageList::Copier copy = KeyConverter(wide, narrow, [&](const Key& from, Key& to) {
    for (size_t i = 0; i < head.channels.size(); ++i) to[i] = from[head.channels[i]];
  });
  while (head.pages.short_pages() < full_pages) head.pages.ShortenNext(narrow.bytes(), copy);
}

void KvCache::Widen() {
  for (const HeadId id : ids_) {
    Head& head = heads_[id.index];
    if (head.pages.short_pages() == 0) continue;
    const PageLayout wide = shape_.layout(id.layer);
    const PageList::Copier copy =
        KeyConverter(wide.Narrowed(head.channels.size()), wide, [&](const Key& from, Key& to) {
          for (size_t i = 0; i < head.channels.size(); ++i) to[head.channels[i]] = from[i];
        });
    while (head.pages.short_pages() > 0) head.pages.LengthenLast(copy);
  }
}

}  // namespace kvsift

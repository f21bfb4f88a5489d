// KvCache::Narrow and Widen: pages that store only some channels of their keys.
#include <algorithm>
#include <cstring>

#include "cache/kv_cache.h"

namespace kvsift {
namespace {

size_t ChannelBytes(const PageLayout& layout) { return kPageEntries * ElementBytes(layout.key_type); }

/// Where a channel of all its keys starts in a page.
size_t ChannelOffset(const PageLayout& layout, size_t channel) {
  return layout.keys_offset() + channel * ChannelBytes(layout);
}

}  // namespace

void KvCache::Narrow(HeadId id, std::vector<uint16_t> channels) {
  Head& head = heads_[id.index];
  const PageLayout layout = shape_.layout(id.layer);
  const size_t full_pages = head.size / kPageEntries;
  // Later keys have every channel, so the page that they will share stays wide.
  head.pages.PrepareWrite(full_pages, DivideUp(head.size, kPageEntries));
  for (size_t channel = 0; head.size % kPageEntries > 0 && channel < layout.key_size; ++channel) {
    if (std::ranges::binary_search(channels, channel)) continue;
    std::memset(head.pages.data()[full_pages] + ChannelOffset(layout, channel), 0, ChannelBytes(layout));
  }
  head.channels = std::move(channels);
  const auto copy = [&](const std::byte* wide, std::byte* narrow) {
    std::memcpy(narrow, wide, layout.keys_offset());
    for (size_t i = 0; i < head.channels.size(); ++i) {
      std::memcpy(narrow + ChannelOffset(layout, i), wide + ChannelOffset(layout, head.channels[i]),
                  ChannelBytes(layout));
    }
  };
  while (head.pages.short_pages() < full_pages)
    head.pages.ShortenNext(ChannelOffset(layout, head.channels.size()), copy);
}

void KvCache::Widen() {
  for (const HeadId id : ids_) {
    Head& head = heads_[id.index];
    const PageLayout layout = shape_.layout(id.layer);
    const auto copy = [&](const std::byte* narrow, std::byte* wide) {
      std::memcpy(wide, narrow, layout.keys_offset());
      std::memset(wide + layout.keys_offset(), 0, layout.key_size * ChannelBytes(layout));
      for (size_t i = 0; i < head.channels.size(); ++i) {
        std::memcpy(wide + ChannelOffset(layout, head.channels[i]), narrow + ChannelOffset(layout, i),
                    ChannelBytes(layout));
      }
    };
    while (head.pages.short_pages() > 0) head.pages.LengthenLast(copy);
  }
}

}  // namespace kvsift

#include "cache/paged_head_file.h"

#include <cstring>

namespace kvsift {
namespace {

constexpr int64_t kLastPosition = int64_t{1} << 30;

}  // namespace

bool IsPosition(int64_t position) { return position >= -kLastPosition / 2 && position <= kLastPosition; }

void ClearUnused(const PageLayout& layout, std::byte* page, size_t used) {
  const auto clear = [&](size_t offset, size_t rows, size_t width) {
    for (size_t row = 0; row < rows; ++row)
      std::memset(page + offset + (row * kPageEntries + used) * width, 0, (kPageEntries - used) * width);
  };
  clear(0, 1, sizeof(EntryTag));
  clear(PageLayout::kMovesOffset, layout.has_moves ? 1 : 0, sizeof(int32_t));
  for (const PageSection part : {layout.residuals(), layout.values(), layout.keys()})
    clear(part.offset, part.blocks(), sizeof(uint16_t));
  for (const PageSection part : {layout.residuals(), layout.values()})
    clear(part.elements_offset(), 1, part.entry_bytes());
  clear(layout.keys().elements_offset(), layout.keys().elements(), ElementBytes(layout.key_type));
}

std::vector<uint32_t> LoadSources(const SectionReader& in, const std::string& name, size_t tokens) {
  std::vector<uint32_t> sources = in.Array<uint32_t>(name + "tokens");
  RequireSound(AscendsBelow(sources, tokens), "an entry's token");
  return sources;
}

void SavePages(SectionWriter& out, const std::string& name, const PagedHead& head) {
  const ByteWriter& section = out.Open(name + "pages", "pages", head.bytes());
  for (size_t first = 0; first < head.size; first += kPageEntries) {
    std::vector<std::byte> page(head.page(first), head.page(first) + head.page_bytes(first / kPageEntries));
    if (head.size - first < kPageEntries) ClearUnused(head.layout, page.data(), head.size - first);
    section.Bytes(page.data(), page.size());
  }
}

void LoadPages(const SectionReader& in, const std::string& name, PagedHead head, std::span<const uint32_t> sources,
               PageList& pages) {
  // Version 1 has the positions apart, and pages without their tags.
  const bool has_tags = !in.sections.contains(name + "positions");
  const std::vector<int32_t> positions = in.Array<int32_t>(name + "positions", has_tags ? 0 : head.size);
  const size_t skipped = has_tags ? 0 : PageLayout::kMovesOffset;
  const size_t count = DivideUp(head.size, kPageEntries);
  ByteReader section = in.Open(name + "pages", "pages", 1, head.bytes() - count * skipped);
  for (size_t page = 0; page < count; ++page) {
    pages.PrepareWrite(page, page + 1);
    if (page < head.narrow_pages)
      pages.ShortenNext(head.page_bytes(page), [](std::byte* /*from*/, std::byte* /*to*/) {});
    section.Bytes(pages.data()[page] + skipped, head.page_bytes(page) - skipped);
  }
  head.pages = pages.data();
  for (size_t slot = 0; slot < head.size; ++slot) {
    EntryTag& tag = head.tag(slot);
    if (!has_tags) tag = {sources[slot], positions[slot]};
    RequireSound(tag.source == sources[slot] && IsPosition(tag.position), "an entry's tag");
    // A key moves from one position to another, so adding later moves cannot overflow.
    if (head.layout.has_moves) RequireSound(IsPosition(int64_t{tag.position} - head.move(slot)), "a key's move");
  }
}

}  // namespace kvsift

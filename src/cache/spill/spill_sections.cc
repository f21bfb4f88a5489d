#include "cache/spill/spill_sections.h"

#include <cstring>

#include "cache/paged_head_file.h"

namespace kvsift {
namespace {

std::string SpillName(HeadId id) { return "spill." + HeadName(id.layer, id.head); }

void SaveWholeHead(SectionWriter& out, const TokenCache& cache, HeadId id) {
  const PageLayout layout = cache.shape().layout(id.layer);
  const TokenRange newest{cache.tokens_seen() - cache.unspilled(), cache.tokens_seen()};
  const HostEntries source = cache.layer(id.layer).Newest(id.head, newest.size());
  const size_t pages = DivideUp(newest.end, kPageEntries);
  const ByteWriter& section = out.Open(SpillName(id) + "pages", kCheckedPages, pages * layout.bytes());
  std::vector<uint32_t> checksums;
  std::vector<std::byte> page(layout.bytes());
  const auto write_page = [&] {
    CopyIntoPage(source, newest, checksums.size(), page.data());
    if (const size_t used = newest.end - checksums.size() * kPageEntries; used < kPageEntries)
      ClearUnused(layout, page.data(), used);
    checksums.push_back(PageChecksum(page));
    section.Bytes(page.data(), page.size());
  };
  if (const Spill* spill = cache.spill()) {
    spill->ForEachPage(id.index, [&](const std::byte* spilled) {
      std::memcpy(page.data(), spilled, page.size());
      write_page();
    });
  }
  while (checksums.size() < pages) write_page();
  out.Array(SpillName(id) + "checksums", checksums);
}

}  // namespace

bool HasSpillSections(const SectionReader& in) { return in.sections.contains(SpillName({}) + "checksums"); }

void SaveSpillSections(SectionWriter& out, const TokenCache& cache) {
  for (const HeadId id : cache.head_ids()) SaveWholeHead(out, cache, id);
}

Spill OpenSpillSections(const SectionReader& in, const std::string& name, const TokenCache& cache,
                        const SpillSettings& settings) {
  const std::vector<size_t> page_bytes = cache.shape().HeadPageBytes();
  const size_t pages = DivideUp(cache.tokens_seen(), kPageEntries);
  std::vector<size_t> offsets;
  std::vector<std::vector<uint32_t>> checksums;
  for (const HeadId id : cache.head_ids()) {
    offsets.push_back(in.Open(SpillName(id) + "pages", kCheckedPages, page_bytes[id.index], pages).offset());
    RequireSound(offsets.back() % kSectorBytes == 0, "a section's place");
    checksums.push_back(in.Array<uint32_t>(SpillName(id) + "checksums", pages));
  }
  const auto file = std::make_shared<DiskFile>(in.file, name);
  std::vector<Spill::Extent> extents;
  for (size_t first = 0; first < pages; first += settings.block_pages) {
    const size_t count = std::min(settings.block_pages, pages - first);
    std::vector<Segment::Block> blocks;
    std::vector<uint32_t> own;
    for (size_t head = 0; head < offsets.size(); ++head) {
      blocks.push_back({offsets[head] + first * page_bytes[head], page_bytes[head]});
      std::ranges::copy(std::span(checksums[head]).subspan(first, count), std::back_inserter(own));
    }
    extents.push_back({std::make_shared<Segment>(file, std::move(blocks), std::move(own)),
                       std::min(count * kPageEntries, cache.tokens_seen() - first * kPageEntries)});
  }
  return {settings, page_bytes, std::move(extents)};
}

}  // namespace kvsift

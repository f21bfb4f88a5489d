#include "cache/full/full_sections.h"

#include <cstring>

#include "cache/paged_head_file.h"

namespace kvsift {
namespace {

std::string SectionName(HeadId id) { return "spill." + HeadName(id.layer, id.head); }

}  // namespace

bool HasFullSections(const SectionReader& in) { return in.sections.contains(SectionName({}) + "checksums"); }

void SaveFullSections(SectionWriter& out, const TokenCache& cache) {
  const size_t tokens = cache.full().size();
  for (const HeadId id : cache.shape().ids) {
    const PageLayout layout = cache.shape().layout(id.layer);
    const ByteWriter& section =
        out.Open(SectionName(id) + "pages", kCheckedPages, DivideUp(tokens, kPageEntries) * layout.bytes());
    std::vector<uint32_t> checksums;
    std::vector<std::byte> copy(layout.bytes());
    cache.full().ForEachPage(id, [&](const std::byte* page) {
      std::memcpy(copy.data(), page, copy.size());
      if (const size_t used = tokens - checksums.size() * kPageEntries; used < kPageEntries)
        ClearUnused(layout, copy.data(), used);
      checksums.push_back(PageChecksum(copy));
      section.Bytes(copy.data(), copy.size());
    });
    out.Array(SectionName(id) + "checksums", checksums);
  }
}

std::vector<Extent> OpenFullSections(const SectionReader& in, const std::string& name, const TokenCache& cache) {
  const size_t tokens = cache.tokens_seen();
  const size_t pages = DivideUp(tokens, kPageEntries);
  std::vector<Segment::Home> homes(DivideUp(tokens, kSpanTokens), {std::make_shared<DiskFile>(in.file, name)});
  for (const HeadId id : cache.shape().ids) {
    const size_t page_bytes = cache.shape().layout(id.layer).bytes();
    const size_t offset = in.Open(SectionName(id) + "pages", kCheckedPages, page_bytes, pages).offset();
    RequireSound(offset % kSectorBytes == 0, "a section's place");
    for (size_t page = 0; const uint32_t checksum : in.Array<uint32_t>(SectionName(id) + "checksums", pages)) {
      Segment::Home& home = homes[page * kPageEntries / kSpanTokens];
      if (home.offsets.size() == id.index) home.offsets.push_back(offset + page * page_bytes);
      home.checksums.push_back(checksum);
      ++page;
    }
  }
  std::vector<Extent> extents;
  for (size_t first = 0; first < tokens; first += kSpanTokens) {
    const TokenRange run{first, std::min(tokens, first + kSpanTokens)};
    const auto segment = std::make_shared<Segment>(cache.ledger(), cache.shared_shape(), first, cache.Keys(run));
    segment->Place(std::move(homes[extents.size()]));
    cache.ledger()->Watch(segment);
    extents.push_back({segment, run.size()});
  }
  return extents;
}

}  // namespace kvsift

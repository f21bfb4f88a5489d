#include "cache/spill/segment.h"

#include <algorithm>
#include <utility>

#include "base/arithmetic.h"
#include "base/digest.h"
#include "base/strings.h"

namespace kvsift {

uint32_t PageChecksum(std::span<const std::byte> page) { return static_cast<uint32_t>(Checksum(page)); }

Segment::Segment(std::shared_ptr<SpillFile> spill, std::span<const size_t> page_bytes, size_t capacity)
    : spill_(std::move(spill)), file_(spill_->Open()), capacity_(capacity), checksums_(page_bytes.size() * capacity) {
  for (const size_t bytes : page_bytes) {
    blocks_.push_back({range_bytes_, bytes});
    range_bytes_ += RoundUp(capacity * bytes, kSectorBytes);
  }
  const size_t offset = spill_->Take(range_bytes_);
  for (Block& block : blocks_) block.offset += offset;
}

Segment::Segment(std::shared_ptr<const DiskFile> file, std::vector<Block> blocks, std::vector<uint32_t> checksums)
    : file_(std::move(file)),
      blocks_(std::move(blocks)),
      capacity_(checksums.size() / blocks_.size()),
      checksums_(std::move(checksums)) {}

Segment::~Segment() {
  if (!spill_) return;
  file_->Discard(blocks_[0].offset, range_bytes_);
  spill_->GiveBack(blocks_[0].offset, range_bytes_, charged_);
}

DiskRead Segment::Locate(size_t head, size_t begin, size_t end, std::byte* buffer) const {
  const size_t offset = blocks_[head].offset + begin * page_bytes(head);
  const size_t needed = offset % kSectorBytes + (end - begin) * page_bytes(head);
  return {file_.get(), RoundDown(offset, kSectorBytes), {buffer, RoundUp(needed, kSectorBytes)}, needed};
}

std::byte* Segment::Read(size_t head, size_t begin, size_t end, std::byte* buffer) const {
  const DiskRead read = Locate(head, begin, end, buffer);
  file_->Read(read.offset, read.sectors, read.needed);
  std::byte* pages = buffer + read.needed - (end - begin) * page_bytes(head);
  Check(head, begin, end, pages);
  return pages;
}

void Segment::Check(size_t head, size_t begin, size_t end, const std::byte* pages) const {
  const size_t page_bytes = blocks_[head].page_bytes;
  for (size_t page = begin; page < end; ++page) {
    if (PageChecksum({pages + (page - begin) * page_bytes, page_bytes}) == checksums_[head * capacity_ + page])
      continue;
    const std::string fault = Cat(file_->name(), " is damaged: a page's checksum does not match.");
    if (spill_) throw DiskError(fault);
    throw DamagedData(fault);
  }
}

bool Segment::Claim(size_t begin, size_t end) {
  if (size_t expected = begin; !spill_ || !claimed_.compare_exchange_strong(expected, end)) return false;
  size_t bytes = 0;
  for (const Block& block : blocks_)
    bytes += RoundUp(end * block.page_bytes, kSectorBytes) - RoundUp(begin * block.page_bytes, kSectorBytes);
  try {
    spill_->Charge(bytes);
  } catch (...) {
    claimed_ = begin;
    throw;
  }
  charged_ += bytes;
  return true;
}

void Segment::Write(size_t head, size_t begin, size_t end, std::byte* buffer) {
  const auto [start, page_bytes] = blocks_[head];
  for (size_t page = begin; page < end; ++page)
    checksums_[head * capacity_ + page] = PageChecksum({buffer + page * page_bytes, page_bytes});
  const size_t first = RoundDown(begin * page_bytes, kSectorBytes);
  const size_t last = RoundUp(end * page_bytes, kSectorBytes);
  // The sector that the page before ends in is written again as it is.
  if (const size_t earlier = begin * page_bytes - first; earlier > 0) {
    alignas(kSectorBytes) std::byte sector[kSectorBytes];
    file_->Read(start + first, sector, earlier);
    std::copy_n(sector, earlier, buffer + first);
  }
  std::fill(buffer + end * page_bytes, buffer + last, std::byte{0});
  file_->Write(start + first, {buffer + first, last - first});
}

}  // namespace kvsift

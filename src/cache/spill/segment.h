#pragma once
#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/read_queue.h"
#include "cache/spill/spill_file.h"

namespace kvsift {

uint32_t PageChecksum(std::span<const std::byte> page);

/// A run of pages on disk for every head. One head's run is a *block*, which is read at once. Pages are only ever
/// added, so forks share a segment. Safe to use from several threads.
class Segment {
 public:
  struct Block {
    size_t offset;
    size_t page_bytes;
  };

  /// An empty one, with room for `capacity` pages of each of these sizes.
  Segment(std::shared_ptr<SpillFile> spill, std::span<const size_t> page_bytes, size_t capacity);
  /// A full one in a saved file. `checksums` is [head][page].
  Segment(std::shared_ptr<const DiskFile> file, std::vector<Block> blocks, std::vector<uint32_t> checksums);
  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;
  ~Segment();

  /// The memory that reading or writing a block takes.
  static constexpr size_t BufferBytes(size_t pages, size_t page_bytes) {
    return (pages * page_bytes / kSectorBytes + 2) * kSectorBytes;
  }

  size_t capacity() const { return capacity_; }
  size_t page_bytes(size_t head) const { return blocks_[head].page_bytes; }

  /// Reads the pages [begin, end) into `buffer`, and returns where they start. Throws DiskError; or DamagedData, if a
  /// saved file is at fault.
  std::byte* Read(size_t head, size_t begin, size_t end, std::byte* buffer) const;
  /// Its two halves. The pages end where the read's needed bytes do.
  DiskRead Locate(size_t head, size_t begin, size_t end, std::byte* buffer) const;
  void Check(size_t head, size_t begin, size_t end, const std::byte* pages) const;

  /// Takes the pages [begin, end) for one writer. False: the segment does not end at `begin`. Throws DiskError.
  bool Claim(size_t begin, size_t end);
  /// Writes claimed pages. `buffer` has them where they would be if it held the whole block. Throws DiskError.
  void Write(size_t head, size_t begin, size_t end, std::byte* buffer);

 private:
  std::shared_ptr<SpillFile> spill_;  // Null in a saved file.
  std::shared_ptr<const DiskFile> file_;
  std::vector<Block> blocks_;
  size_t capacity_;
  std::vector<uint32_t> checksums_;
  size_t range_bytes_ = 0;
  std::atomic<size_t> claimed_ = 0;
  std::atomic<size_t> charged_ = 0;
};

}  // namespace kvsift

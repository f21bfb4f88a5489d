#pragma once
#include <atomic>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <span>
#include <string>

#include "platform/unnamed_file.h"

namespace kvsift {

/// Offsets, lengths and addresses of direct I/O are multiples of this.
inline constexpr size_t kSectorBytes = 4096;

/// A file that is read and written past the system's page cache, where streaming would push the weights out. Where
/// that cannot be, its pages are dropped after each read.
/// Failures throw DiskError. Safe to use from several threads.
class DiskFile {
 public:
  /// An empty one with no name.
  explicit DiskFile(const std::string& folder);
  /// The same file again, for reading. `name` stands in errors.
  DiskFile(std::FILE* file, std::string name);
  DiskFile(const DiskFile&) = delete;
  DiskFile& operator=(const DiskFile&) = delete;
  ~DiskFile();

  const std::string& name() const { return name_; }
  int descriptor() const { return descriptor_; }
  bool is_direct() const { return is_direct_; }
  /// For reading with a ByteReader.
  File Buffered() const;

  /// The file may end after the first `needed` bytes.
  void Read(size_t offset, std::span<std::byte> sectors, size_t needed) const;
  void Write(size_t offset, std::span<const std::byte> sectors) const;

 private:
  bool MayRetry(int cause, bool was_direct) const;

  std::string name_;
  int descriptor_;
  mutable std::atomic<bool> is_direct_;
};

/// Heap memory that direct I/O can use.
using Sectors = std::unique_ptr<std::byte[], decltype(&std::free)>;
Sectors AllocateSectors(size_t bytes);

/// Fills an empty file from its start.
class DiskWriter {
 public:
  explicit DiskWriter(const DiskFile& file) : file_(file) {}

  void Add(std::span<const std::byte> bytes);
  /// Pads the last sector with zeros.
  void Finish();

 private:
  static constexpr size_t kBufferBytes = size_t{256} << 10;

  const DiskFile& file_;
  Sectors buffer_ = AllocateSectors(kBufferBytes);
  size_t written_ = 0;
  size_t waiting_ = 0;
};

}  // namespace kvsift

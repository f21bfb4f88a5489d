#pragma once
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <span>
#include <string>

namespace kvsift {

/// Offsets, lengths and addresses of direct I/O are multiples of this.
inline constexpr size_t kSectorBytes = 4096;

/// A file that is read and written past the system's page cache, where streaming would push the weights out.
/// Failures throw DiskError. Safe to use from several threads.
class DiskFile {
 public:
  /// An empty one that only its owner can open. It has no name, so it goes however the process ends.
  explicit DiskFile(const std::string& folder);
  /// The same file again, for reading. `name` stands in errors.
  DiskFile(std::FILE* file, std::string name);
  DiskFile(const DiskFile&) = delete;
  DiskFile& operator=(const DiskFile&) = delete;
  ~DiskFile();

  const std::string& name() const { return name_; }
  int descriptor() const { return descriptor_; }
  /// Whether its file system is itself memory.
  bool is_in_memory() const;
  size_t FreeBytes() const;

  /// The file may end after the first `needed` bytes.
  void Read(size_t offset, std::span<std::byte> sectors, size_t needed) const;
  void Write(size_t offset, std::span<const std::byte> sectors) const;
  /// Gives the space back, where the file system can.
  void Discard(size_t offset, size_t bytes) const;

 private:
  [[noreturn]] void Fail(std::string_view action, int cause) const;

  std::string name_;
  int descriptor_ = -1;
};

/// Heap memory that direct I/O can use.
using Sectors = std::unique_ptr<std::byte[], decltype(&std::free)>;
Sectors AllocateSectors(size_t bytes);

}  // namespace kvsift

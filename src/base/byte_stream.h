// Bytes to and from a file.
#pragma once
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <span>
#include <string_view>
#include <vector>

#include "kvsift/error.h"

namespace kvsift {

static_assert(std::endian::native == std::endian::little, "stored data is little-endian");

/// Stored bytes that make no sense. `what()` follows "is damaged: ".
class DamagedData : public InputError {
 public:
  using InputError::InputError;
};

/// Throws DamagedData unless `holds`. `subject` is what was read, as in "a head's length".
void RequireSound(bool holds, std::string_view subject);

/// Every write throws std::system_error if it fails.
class ByteWriter {
 public:
  explicit ByteWriter(std::FILE* file) : file_(file) {}

  void Bytes(const void* data, size_t size) const;
  void Flush() const;

 private:
  std::FILE* file_;
};

/// Reads the bytes [begin, end) of a file without moving its position, so threads may share the file.
/// A read past the end throws DamagedData, before anything is allocated for it.
class ByteReader {
 public:
  ByteReader(std::FILE* file, size_t begin, size_t end) : file_(file), next_(begin), end_(end) {}

  size_t offset() const { return next_ - waiting_.size(); }
  size_t remaining() const { return end_ - next_ + waiting_.size(); }
  /// The next bytes, as many as suit the reader; none at the end. Valid until the next call.
  std::span<const char> Block();
  void Bytes(void* data, size_t size);
  uint64_t Number(uint64_t most, std::string_view subject);
  /// At most `remaining()`.
  void Skip(size_t size);
  /// All that is left.
  void CopyTo(const ByteWriter& out);

 private:
  std::FILE* file_;
  size_t next_;
  size_t end_;
  std::vector<char> buffer_;
  std::span<const char> waiting_;
};

// src/platform has these two. Each throws std::system_error.
size_t FileSize(std::FILE* file);
/// Returns how many bytes it has read, and leaves the position.
size_t ReadAt(std::FILE* file, size_t offset, std::span<char> bytes);

}  // namespace kvsift

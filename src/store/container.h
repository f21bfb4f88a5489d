// The outside of a .kvs file: its preamble, and the directory of its sections. docs/format.md describes it.
#pragma once
#include <functional>

#include "base/sections.h"

namespace kvsift {

inline constexpr size_t kCacheFileVersion = 2;
inline constexpr size_t kPreambleBytes = 32;

/// `file` is empty, and open for reading too. Throws std::system_error.
void WriteContainer(std::FILE* file, const std::function<void(SectionWriter&)>& fill);

/// Pages that have checksums of their own may be left to their reader, which saves reading them twice.
enum class Checks : uint8_t { kAll, kButCheckedPages };

/// A file whose length and checksums are right.
class Container {
 public:
  /// `name` stands in errors. Throws DamagedData, or InputError for a newer version.
  Container(std::FILE* file, const std::string& name, Checks checks = Checks::kAll);

  size_t version() const { return version_; }
  size_t bytes() const { return bytes_; }
  /// Version 1 lists only its header.
  const SectionReader& sections() const { return in_; }

 private:
  void ReadDirectory(uint64_t checksum, Checks checks);

  SectionReader in_;
  size_t bytes_;
  size_t version_ = 0;
};

}  // namespace kvsift

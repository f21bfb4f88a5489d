#pragma once
#include <cstdio>
#include <functional>
#include <string>
#include <string_view>

namespace kvsift {

/// Where a file system has no unnamed files, ends the name of one that is being written, or whose writer was killed.
inline constexpr std::string_view kPartialSuffix = ".partial";

/// A file that is replaced whole or not at all, and keeps its mode. A symbolic link stands for its target.
class AtomicFile {
 public:
  /// Throws InputError if `path` cannot be written, so that this shows before the work that fills it.
  explicit AtomicFile(std::string path);

  void Commit(std::string_view content) const;
  /// `fill` may read the new file too. It reports a failed write as std::system_error.
  void Commit(const std::function<void(std::FILE*)>& fill) const;

 private:
  std::string path_;
};

}  // namespace kvsift

#pragma once
#include <cstdio>
#include <functional>
#include <string>
#include <string_view>

namespace kvsift {

/// Ends the name of a file that is being written, or whose writer was killed.
inline constexpr std::string_view kPartialSuffix = ".partial";

/// A file that is replaced whole or not at all.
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

#pragma once
#include <string>
#include <string_view>

namespace kvsift {

/// A file that is replaced whole or not at all.
class AtomicFile {
 public:
  /// Throws InputError if `path` cannot be written, so that this shows before the work that fills it.
  explicit AtomicFile(std::string path);

  void Commit(std::string_view content) const;

 private:
  std::string path_;
};

}  // namespace kvsift

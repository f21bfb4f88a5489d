#pragma once
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace kvsift {

struct ShelvedCache {
  std::string path;
  size_t bytes = 0;
  int64_t last_used = 0;   ///< In seconds since 1970.
  std::string model = {};  ///< This and the rest are blank if it cannot be opened.
  std::string method = {};
  size_t tokens = 0;
  std::vector<std::string> files = {};
};

/// A folder that keeps the caches of documents, so that no text is read twice. Several processes may share it.
/// A cache that nothing has used for 30 days goes when the shelf is next used. Piped text is never kept.
struct Shelf {
  std::string folder = {};         ///< Empty: kvsift/documents in the user's cache folder.
  size_t bytes = size_t{8} << 30;  ///< Past this, those that were used longest ago go.

  /// The folder that is meant, or "" if the user has none.
  std::string Path() const;
  /// The latest first.
  std::vector<ShelvedCache> List() const;
  /// Returns the bytes freed. Throws Error.
  size_t Clear() const;
};

}  // namespace kvsift

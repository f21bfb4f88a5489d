#pragma once
#include <cstddef>
#include <map>
#include <string>

#include "kvsift/compression.h"
#include "kvsift/kept.h"

namespace kvsift {

/// What a .kvs file says of itself.
struct CacheFileInfo : KeptMap {
  size_t version = 0;
  size_t file_bytes = 0;
  std::string kind;  ///< "document", "session" or "conversation".
  std::string architecture;
  std::string fingerprint;
  std::map<std::string, std::string> rope;
  Compression compression;
};

/// Needs no model. Throws InputError for a file that is cut off, damaged, or from a newer kvsift.
CacheFileInfo InspectCacheFile(const std::string& path);

/// Writes its Html(), whole or not at all. Throws InputError if the path cannot be written.
void DrawCacheFile(const CacheFileInfo& info, const std::string& page_path);

}  // namespace kvsift

#pragma once
#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "kvsift/session.h"

namespace kvsift {

/// What a .kvs file says of itself.
struct CacheFileInfo {
  size_t version = 0;
  size_t file_bytes = 0;
  std::string kind;  ///< "document", "session" or "conversation".
  std::string model_name;
  std::string architecture;
  std::string fingerprint;
  std::map<std::string, std::string> rope;
  Compression compression;
  CacheStats stats;
  std::vector<std::string> pieces;  ///< Each token's bytes, which may end within a character.
  KeptSets kept;
};

/// Needs no model. Throws InputError for a file that is cut off, damaged, or from a newer kvsift.
CacheFileInfo InspectCacheFile(const std::string& path);

/// Writes one HTML page that needs no other file: the text, shaded by the heads that kept each token, and a map of
/// layers by heads.
void DrawCacheFile(const CacheFileInfo& info, const std::string& page_path);

}  // namespace kvsift

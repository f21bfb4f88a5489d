#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "base/digest.h"
#include "base/json.h"
#include "base/strings.h"
#include "fuzz/targets.h"
#include "kvsift/cache_file.h"
#include "store/container.h"
#include "support/models.h"

namespace kvsift::fuzz {
namespace {

constexpr size_t kWordBytes = sizeof(uint64_t);

uint64_t ChecksumOf(std::string_view bytes) { return Checksum(std::as_bytes(std::span(bytes))); }

void PutWord(std::string& bytes, size_t at, uint64_t word) { std::memcpy(&bytes[at], &word, kWordBytes); }

/// Returns where the directory starts.
size_t ResealSections(std::string& bytes) {
  uint64_t offset = 0;
  std::memcpy(&offset, &bytes[bytes.size() - kWordBytes], kWordBytes);
  offset = std::clamp<uint64_t>(offset, kPreambleBytes, bytes.size() - kWordBytes);
  try {
    Json rows = ParseJson(bytes.substr(offset, bytes.size() - kWordBytes - offset), 2);
    for (Json& row : rows) row.at(4) = ChecksumOf(std::string_view(bytes).substr(row.at(2), row.at(3)));
    bytes.replace(offset, bytes.size() - kWordBytes - offset, DumpJson(rows));
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a broken directory is an input too.
  }
  return offset;
}

/// With right checksums, or no change would get past them.
std::string Resealed(std::string bytes) {
  if (bytes.size() < kPreambleBytes + kWordBytes) return bytes;
  const size_t sealed = bytes[kWordBytes] == 1 ? kPreambleBytes : ResealSections(bytes);
  PutWord(bytes, 2 * kWordBytes, bytes.size());
  PutWord(bytes, 3 * kWordBytes, ChecksumOf(std::string_view(bytes).substr(sealed)));
  return bytes;
}

}  // namespace

void SavedCache(std::string_view input) {
  const std::string path = std::filesystem::temp_directory_path() / Cat("cache-", getpid(), ".kvs");
  std::ofstream(path, std::ios::binary) << Resealed(std::string(input));
  InspectCacheFile(path);
  try {
    Session session = Session::Load(TinyModel(), path);
    session.Force(Tokens(2));
    Require(std::ranges::all_of(session.logits(), [](float logit) { return std::isfinite(logit); }), "a logit is NaN");
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a limit that it names may be too small to go on.
  }
}

}  // namespace kvsift::fuzz

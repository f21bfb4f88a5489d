#include "base/digest.h"

#include <openssl/evp.h>
#include <xxhash.h>

#include <array>
#include <filesystem>
#include <memory>
#include <set>

#include "base/files.h"
#include "base/strings.h"

namespace kvsift {
namespace {

std::string Hexadecimal(std::span<const unsigned char> bytes) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text;
  for (const unsigned char byte : bytes) text += {kDigits[byte / 16], kDigits[byte % 16]};
  return text;
}

std::string Digest(const EVP_MD* kind, std::string_view start, ByteReader rest) {
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> state(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  if (!state || EVP_DigestInit(state.get(), kind) != 1) throw Error("OpenSSL cannot compute a checksum.");
  EVP_DigestUpdate(state.get(), start.data(), start.size());
  for (auto block = rest.Block(); !block.empty(); block = rest.Block()) {
    EVP_DigestUpdate(state.get(), block.data(), block.size());
  }
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned size = 0;
  EVP_DigestFinal(state.get(), digest.data(), &size);
  return Hexadecimal(std::span(digest).first(size));
}

}  // namespace

uint64_t Checksum(std::span<const std::byte> bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

uint64_t Checksum(ByteReader reader) {
  XXH3_state_t state;
  XXH3_64bits_reset(&state);
  for (auto block = reader.Block(); !block.empty(); block = reader.Block()) {
    XXH3_64bits_update(&state, block.data(), block.size());
  }
  return XXH3_64bits_digest(&state);
}

std::string QuickDigest(std::string_view bytes) {
  XXH128_canonical_t digest;
  XXH128_canonicalFromHash(&digest, XXH3_128bits(bytes.data(), bytes.size()));
  return Hexadecimal(digest.digest);
}

std::string DigestOfFiles(const std::string& path) {
  std::error_code ignored;
  std::set<std::filesystem::path> files = {path};
  for (const auto& entry : std::filesystem::directory_iterator(path, ignored)) files.insert(entry.path());
  std::string sums;
  for (const std::filesystem::path& one : files) {
    const File file(is_regular_file(one, ignored) ? std::fopen(one.c_str(), "rb") : nullptr);
    if (file) sums += Cat(one.lexically_relative(path), Checksum({file.get(), 0, FileSize(file.get())}));
  }
  return QuickDigest(sums);
}

std::string Sha256(std::string_view bytes) { return Digest(EVP_sha256(), bytes, {nullptr, 0, 0}); }

std::string Sha256(ByteReader reader) { return Digest(EVP_sha256(), "", std::move(reader)); }

std::string GitBlobId(ByteReader reader) {
  const std::string start = Cat("blob ", reader.remaining(), '\0');
  return Digest(EVP_sha1(), start, std::move(reader));
}

std::string Base64(std::string_view bytes) {
  std::string text((bytes.size() + 2) / 3 * 4, '\0');
  EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()), reinterpret_cast<const unsigned char*>(bytes.data()),
                  static_cast<int>(bytes.size()));
  return text;
}

}  // namespace kvsift

#pragma once
#include <cstdint>
#include <string>
#include <string_view>

#include "base/byte_stream.h"

namespace kvsift {

/// XXH3's 64 bits of all that the reader has left.
uint64_t Checksum(ByteReader reader);
uint64_t Checksum(std::span<const std::byte> bytes);

/// XXH3's 128 bits, in hexadecimal. Fast, but no defence against someone who seeks a collision.
std::string QuickDigest(std::string_view bytes);

/// The same for a file, or for the files in a folder with their names. What cannot be read counts as empty.
std::string DigestOfFiles(const std::string& path);

/// In hexadecimal.
std::string Sha256(std::string_view bytes);
std::string Sha256(ByteReader reader);
/// The name that git gives to a file with this content.
std::string GitBlobId(ByteReader reader);

std::string Base64(std::string_view bytes);

}  // namespace kvsift

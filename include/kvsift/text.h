#pragma once
#include <cstddef>
#include <string>

namespace kvsift {

inline constexpr size_t kMaxTextBytes = size_t{64} << 20;

/// Reads a UTF-8 file, or standard input for "-". Drops a byte-order mark and turns CRLF and CR into LF.
/// Throws InputError if it is missing, a directory, blank, not UTF-8 text, or over `max_bytes`.
std::string ReadTextFile(const std::string& path, size_t max_bytes = kMaxTextBytes);

}  // namespace kvsift

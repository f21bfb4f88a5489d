#pragma once
#include <cstddef>
#include <string>
#include <string_view>

namespace kvsift {

inline constexpr size_t kMaxTextBytes = size_t{64} << 20;

/// Reads a file that is UTF-8 or has a byte-order mark, or standard input for "-". It turns CRLF and CR into LF.
/// Throws InputError if it is missing, a directory, blank, not such text, or over `max_bytes`.
std::string ReadTextFile(const std::string& path, size_t max_bytes = kMaxTextBytes);

/// Throws InputError unless the name is empty, or one that ReadFiles takes.
void RequireEncoding(const std::string& name);

/// Throws InputError if WriteTextFile could not write there, so that this shows before the work.
void RequireWritable(const std::string& path);
/// Whole or not at all. Throws Error.
void WriteTextFile(const std::string& path, std::string_view text);

/// Throws InputError, which starts with `name`, unless the text is JSON whose values lie within `depth` lists and
/// objects, and whose objects have at most 16,384 members. It builds nothing, so it is safe on any input.
void RequireJson(std::string_view text, std::string_view name, size_t depth);

}  // namespace kvsift

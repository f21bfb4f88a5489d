#pragma once
#include <locale>
#include <span>
#include <sstream>
#include <string>
#include <string_view>

namespace kvsift {

inline constexpr std::string_view kWhiteSpace = " \t\n\v\f\r";

/// Joins anything that a stream can print.
template <typename... Parts>
std::string Cat(const Parts&... parts) {
  std::ostringstream out;
  out.imbue(std::locale::classic());
  (out << ... << parts);
  return out.str();
}

std::string Join(std::span<const std::string> parts, std::string_view separator);
std::string Lowercase(std::string_view text);
std::string_view Trim(std::string_view text);

/// A text as it may stand in a one-line message: without control characters or stray bytes, and not too long.
std::string OneLine(std::string_view text);
/// The same for the last line of an error that has several, as llama.cpp's do.
std::string LastLine(std::string_view text);
/// OneLine, in quotes, for a user's text.
std::string Quote(std::string_view text);

/// For HTML or XML. Control characters become spaces.
std::string EscapeMarkup(std::string_view text);
/// The same, but line ends stay.
std::string EscapeLines(std::string_view text);

/// The candidate that is the fewest edits away from `word`, or "" if there are none.
std::string Nearest(std::string_view word, std::span<const std::string> candidates);

/// The length of the longest prefix made of whole, valid UTF-8 characters.
size_t ValidUtf8Prefix(std::string_view text);

}  // namespace kvsift

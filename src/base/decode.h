// From a file's bytes to text.
#pragma once
#include <optional>
#include <string>
#include <string_view>

namespace kvsift {

/// As UTF-8, with LF at the end of each line. The bytes are what their byte-order mark says; or else UTF-8; or else in
/// `encoding`, which is unset where the user cannot give one. Throws InputError if they are blank, or none of those.
std::string DecodeText(std::string_view bytes, std::string_view name, const std::optional<std::string>& encoding = {});

bool HasByteOrderMark(std::string_view bytes);

/// Throws InputError unless `text` is UTF-8 with no NUL.
void RequireUtf8(std::string_view text, std::string_view name);

}  // namespace kvsift

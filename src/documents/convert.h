#pragma once
#include <string>
#include <string_view>

namespace kvsift {

/// Of a file that a converter takes.
inline constexpr size_t kMaxConvertedBytes = size_t{512} << 20;

/// By its name, and any of its first bytes.
bool NeedsConverter(const std::string& name, std::string_view start = "");

}  // namespace kvsift

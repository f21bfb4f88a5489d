#pragma once
#include <string>

namespace kvsift {

/// Of a file that a converter takes.
inline constexpr size_t kMaxConvertedBytes = size_t{512} << 20;

/// By its name alone.
bool NeedsConverter(const std::string& name);

}  // namespace kvsift

#pragma once
#include <cstddef>
#include <string>
#include <string_view>

namespace kvsift {

/// Reads "4096", "64MiB" or "1.5 GB", in any letter case. KB, MB, GB and TB count in thousands;
/// KiB and a bare K, with their relatives, count in 1024s. Throws InputError.
size_t ParseBytes(std::string_view text);

/// Writes a size for people, such as "12.3 MiB".
std::string FormatBytes(size_t bytes);

/// From an address such as "data:image/png;base64,...". Throws InputError, which starts with `name`.
std::string BytesOfDataUrl(std::string_view url, const std::string& name);

/// The memory that this process has in RAM now, or 0 where the system does not say.
size_t ResidentBytes();

}  // namespace kvsift

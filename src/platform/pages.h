// Anonymous memory, straight from the system.
#pragma once
#include <cstddef>

namespace kvsift {

size_t SystemPageBytes();

/// Null if there is no room. It gets no huge pages, which the system would make by filling in what was discarded.
std::byte* MapPages(size_t bytes);
void UnmapPages(std::byte* address, size_t bytes);
/// Whole pages stop being resident at once. They can be written again.
void DiscardPages(std::byte* address, size_t bytes);

}  // namespace kvsift

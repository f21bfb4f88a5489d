#pragma once
#include <cstddef>
#include <optional>

namespace kvsift {

/// The RAM and swap that the system could still hand out, where it says.
std::optional<size_t> AvailableBytes();

/// The cores that this process may run on. Hyperthreads count once, as in llama.cpp.
size_t PhysicalCores();

}  // namespace kvsift

#pragma once
#include <cstddef>

namespace kvsift {

/// How often the test program has called operator new, on any thread and in any library.
size_t Allocations();

}  // namespace kvsift

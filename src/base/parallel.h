#pragma once
#include <cstddef>
#include <functional>

namespace kvsift {

/// Calls `job(i)` for every i below `count`, perhaps on several threads, and rethrows the first exception.
using ParallelFor = std::function<void(size_t count, const std::function<void(size_t)>& job)>;

/// A ParallelFor on the calling thread.
inline void InTurn(size_t count, const std::function<void(size_t)>& job) {
  for (size_t index = 0; index < count; ++index) job(index);
}

}  // namespace kvsift

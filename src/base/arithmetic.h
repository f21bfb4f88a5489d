#pragma once
#include <cstddef>

namespace kvsift {

constexpr size_t DivideUp(size_t value, size_t unit) { return (value + unit - 1) / unit; }
constexpr size_t RoundUp(size_t value, size_t unit) { return DivideUp(value, unit) * unit; }
constexpr size_t RoundDown(size_t value, size_t unit) { return value / unit * unit; }

/// `a - b`, or 0 where that would wrap.
constexpr size_t SaturatingSub(size_t a, size_t b) { return a > b ? a - b : 0; }

}  // namespace kvsift

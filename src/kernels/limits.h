// Loops that do nothing but read memory, or multiply and add: what the kernels are measured against.
#pragma once
#include <cstddef>
#include <span>

namespace kvsift {

/// Sums the floats, of which there are a multiple of 64.
float ReadMemory(std::span<const float> floats);

/// Works in the registers alone, and returns the floating-point operations that it did.
size_t SpinArithmetic(size_t rounds);

}  // namespace kvsift

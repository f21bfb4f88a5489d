#pragma once
#include <cstddef>
#include <cstdint>

namespace kvsift {

enum class Rounding : uint8_t {
  kFloor,
  kCeil,
  kKvpress,  // Truncates the product of doubles, which can fall one short and can reach 0.
};

/// How many of `count` entries stay when the fraction `removed` goes.
/// Floor and ceil take `removed` as an exact decimal of nine places, and keep at least one entry.
size_t KeptCount(size_t count, double removed, Rounding rounding);

}  // namespace kvsift

#pragma once
#include <cstdint>
#include <random>
#include <string>

namespace kvsift {

/// A BMP file of noise.
inline std::string Bitmap(uint32_t width, uint32_t height, uint32_t seed = 1) {
  const uint32_t bytes = (3 * width + 3) / 4 * 4 * height;
  std::string file = "BM";
  for (const uint32_t field : {54 + bytes, 0U, 54U, 40U, width, height, 1U | 24U << 16, 0U, bytes, 0U, 0U, 0U, 0U}) {
    for (const int shift : {0, 8, 16, 24}) file += static_cast<char>(field >> shift);
  }
  std::mt19937 random(seed);
  for (uint32_t i = 0; i < bytes; ++i) file += static_cast<char>(random());
  return file;
}

}  // namespace kvsift

#pragma once
#include <array>

#include "kvsift/kept.h"

namespace kvsift {

/// What an encoder is given: planes of red, green and blue, less their means and over their deviations.
struct Planes {
  size_t width;
  size_t height;
  std::vector<float> values;
};

struct Normalization {
  std::array<float, 3> means;
  std::array<float, 3> deviations;
};

/// A small copy of what `tokens` were made from, and the grid that they form on it.
KeptTile MakeTile(const Planes& planes, const Normalization& normalization, size_t first_token, size_t tokens);

}  // namespace kvsift

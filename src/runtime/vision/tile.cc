#include "runtime/vision/tile.h"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"

namespace kvsift {
namespace {

/// Enough to recognise a picture, at a few percent of what its entries take.
constexpr double kPixelsPerToken = 256;
constexpr double kMostPixels = 512 * 384;

std::string BmpHeader(size_t width, size_t height, size_t pixel_bytes) {
  constexpr size_t kHeaderBytes = 54;
  constexpr size_t kOnePlaneOf24Bits = 24 << 16 | 1;
  std::string header = "BM";
  for (const size_t field :
       {kHeaderBytes + pixel_bytes, size_t{0}, kHeaderBytes, size_t{40}, width, height, kOnePlaneOf24Bits}) {
    for (size_t byte = 0; byte < 4; ++byte) header += static_cast<char>(field >> 8 * byte);
  }
  header.resize(kHeaderBytes);
  return header;
}

/// Each pixel is the mean of those that it covers.
std::string SmallBmp(const Planes& planes, const Normalization& normalization, double scale) {
  const auto shrunk = [&](size_t side) { return std::max<size_t>(1, std::lround(static_cast<double>(side) * scale)); };
  const size_t width = shrunk(planes.width);
  const size_t height = shrunk(planes.height);
  const size_t row_bytes = RoundUp(3 * width, 4);
  std::string pixels(height * row_bytes, '\0');
  for (size_t index = 0; index < 3 * width * height; ++index) {
    const size_t colour = index % 3;
    const size_t x = index / 3 % width;
    const size_t y = index / 3 / width;
    float sum = 0;
    float count = 0;
    for (size_t row = y * planes.height / height; row < (y + 1) * planes.height / height; ++row) {
      for (size_t column = x * planes.width / width; column < (x + 1) * planes.width / width; ++column, ++count)
        sum += planes.values[(colour * planes.height + row) * planes.width + column];
    }
    const float level = sum / count * normalization.deviations.at(colour) + normalization.means.at(colour);
    // From the bottom up, and blue first.
    pixels[(height - 1 - y) * row_bytes + 3 * x + 2 - colour] =
        static_cast<char>(std::lround(255 * std::clamp(level, 0.0F, 1.0F)));
  }
  return BmpHeader(width, height, pixels.size()) + pixels;
}

}  // namespace

KeptTile MakeTile(const Planes& planes, const Normalization& normalization, size_t first_token, size_t tokens) {
  const auto count = static_cast<double>(tokens);
  const auto width = static_cast<double>(planes.width);
  const auto height = static_cast<double>(planes.height);
  const size_t columns = std::max<size_t>(1, std::lround(std::sqrt(count * width / height)));
  const bool is_grid = tokens % columns == 0 && columns * planes.height == tokens / columns * planes.width;
  const double scale = std::min(1.0, std::sqrt(std::min(kPixelsPerToken * count, kMostPixels) / (width * height)));
  return {first_token, tokens, is_grid ? columns : 0,
          std::make_shared<const std::string>(SmallBmp(planes, normalization, scale))};
}

}  // namespace kvsift

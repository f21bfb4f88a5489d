#include "methods/algebra.h"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>
#include <random>

namespace kvsift {
namespace {

constexpr float kLeastNorm = 1e-8F;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

}  // namespace

float Cosine(std::span<const float> a, std::span<const float> b) {
  return Dot(a, b) / (std::max(Norm(a), kLeastNorm) * std::max(Norm(b), kLeastNorm));
}

void ScaleToUnitLength(std::span<float> values) {
  const float inverse = 1 / std::max(Norm(values), kLeastNorm);
  for (float& value : values) value *= inverse;
}

Matrix GaussianSketch(size_t rows, size_t columns, size_t seed, size_t layer, size_t head) {
  // std::normal_distribution differs between standard libraries.
  std::mt19937 bits(static_cast<uint32_t>(1'000'003 * seed + 1009 * layer + head));
  Matrix sketch(rows, columns);
  for (size_t row = 0; row < rows; ++row) {
    for (float& draw : sketch[row]) {
      const double radius =
          std::sqrt(-2 * std::log((static_cast<double>(bits()) + 1) * 0x1p-32) / static_cast<double>(columns));
      draw = static_cast<float>(radius * std::cos(2 * std::numbers::pi * static_cast<double>(bits()) * 0x1p-32));
    }
  }
  return sketch;
}

float UniformDraw(const HeadView& head, size_t slot, size_t seed) {
  const std::array<uint64_t, 3> entry = {head.layer(), head.head(), head.source(slot)};
  return static_cast<float>(XXH3_64bits_withSeed(entry.data(), sizeof entry, seed) >> 40) * 0x1p-24F;
}

std::span<const float> Neighbourhood(std::span<const float> values, size_t slot, size_t width) {
  const size_t begin = SaturatingSub(slot, width / 2);
  return values.subspan(begin, std::min(values.size(), slot + width / 2 + 1) - begin);
}

void Standardize(HeadFloats& heads) {
  double count = 0;
  double mean = 0;
  double squares = 0;
  for (const std::vector<float>& head : heads) {
    for (const float value : head) {
      if (std::isnan(value)) continue;
      const double gap = value - mean;
      mean += gap / ++count;
      squares += gap * (value - mean);
    }
  }
  const double deviation = std::max(std::sqrt(squares / std::max(count - 1, 1.0)), 1e-6);
  for (std::vector<float>& head : heads) {
    for (float& value : head) value = static_cast<float>((value - mean) / deviation);
  }
}

void KeepUnknown(std::span<const float> gathered, std::span<float> scores) {
  std::ranges::transform(gathered, scores.begin(), [](float score) { return std::isnan(score) ? kInfinity : score; });
}

void PinByScore(std::span<Ranking> heads, size_t sinks, size_t recent) {
  const auto is_pinned = [&](const HeadView& head, size_t slot) {
    return head.source(slot) < head.tokens().begin + sinks || head.source(slot) + recent >= head.tokens().end;
  };
  float highest = std::numeric_limits<float>::lowest();
  for (const Ranking& ranking : heads) {
    for (size_t slot = 0; slot < ranking.head.size(); ++slot) {
      if (!is_pinned(ranking.head, slot) && ranking.scores[slot] < kInfinity)
        highest = std::max(highest, ranking.scores[slot]);
    }
  }
  if (highest == std::numeric_limits<float>::lowest()) highest = 0;
  for (Ranking& ranking : heads) {
    for (size_t slot = 0; slot < ranking.head.size(); ++slot) {
      if (is_pinned(ranking.head, slot)) ranking.scores[slot] = highest + 1;
    }
  }
}

Matrix OutputNorms(const HeadView& head, SlotRange slots, const Matrix& output_weights,
                   float (*norm)(std::span<const float>)) {
  constexpr size_t kRowsAtOnce = 96;
  const LayerShape& shape = head.shape();
  Matrix norms(shape.group, slots.size());
  for (size_t member = 0; member < shape.group; ++member) {
    const Matrix projection =
        output_weights.Columns((head.head() * shape.group + member) * shape.value_size, shape.value_size).Transposed();
    for (size_t first = slots.begin; first < slots.end; first += kRowsAtOnce) {
      const Matrix outputs = head.Values({first, std::min(slots.end, first + kRowsAtOnce)}) * projection;
      for (size_t row = 0; row < outputs.rows(); ++row) norms[member][first - slots.begin + row] = norm(outputs[row]);
    }
  }
  return norms;
}

}  // namespace kvsift

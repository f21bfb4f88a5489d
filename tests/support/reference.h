#pragma once
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <random>
#include <span>
#include <vector>

namespace kvsift {

using Grid = std::vector<std::vector<float>>;

/// Multiples of 1/256 in [-2, 2], which f16 holds exactly.
inline std::vector<float> RandomFloats(size_t count, std::mt19937& random) {
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>(static_cast<int>(random() % 1025) - 512) / 256;
  return values;
}

/// The `sink` is one more logit, whose weight is left out.
inline std::vector<double> ReferenceSoftmax(std::vector<double> logits, double sink = -INFINITY) {
  const double highest = std::max(std::ranges::max(logits), sink);
  double total = std::exp(sink - highest);
  for (double& weight : logits) total += weight = std::exp(weight - highest);
  for (double& weight : logits) weight /= total;
  return logits;
}

/// Softmax attention as the textbook has it, in doubles, over the first `visible` keys.
inline std::vector<double> ReferenceWeights(const float* query, const Grid& keys, size_t visible, double scale) {
  std::vector<double> weights(visible);
  for (size_t j = 0; j < visible; ++j) {
    for (size_t c = 0; c < keys[j].size(); ++c) weights[j] += scale * query[c] * keys[j][c];
  }
  return ReferenceSoftmax(weights);
}

inline std::vector<double> ReferenceOutput(const std::vector<double>& weights, const Grid& values) {
  std::vector<double> output(values[0].size());
  for (size_t j = 0; j < weights.size(); ++j) {
    for (size_t c = 0; c < output.size(); ++c) output[c] += weights[j] * values[j][c];
  }
  return output;
}

/// Infinite if `got` has a NaN.
inline double LargestDifference(const float* got, const std::vector<double>& expected) {
  double largest = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    largest = std::isnan(got[i]) ? INFINITY : std::max(largest, std::abs(got[i] - expected[i]));
  }
  return largest;
}

}  // namespace kvsift

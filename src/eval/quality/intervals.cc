#include "eval/quality/intervals.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

namespace kvsift {
namespace {

constexpr double kNormalQuantile = 1.959964;

double CountOf(const Groups& groups) {
  double count = 0;
  for (const std::vector<double>& group : groups) count += static_cast<double>(group.size());
  return count;
}

/// The cluster-robust variance of the mean.
double VarianceOfMean(const Groups& groups) {
  const double mean = MeanOf(groups);
  double squares = 0;
  for (const std::vector<double>& group : groups) {
    squares += std::pow(std::reduce(group.begin(), group.end()) - mean * static_cast<double>(group.size()), 2);
  }
  const auto count = static_cast<double>(groups.size());
  return squares * count / std::max(count - 1, 1.0) / std::pow(CountOf(groups), 2);
}

double StudentQuantile(size_t degrees) {
  constexpr std::array kFirst = {12.706, 4.303, 3.182, 2.776};
  const double inverse = 1 / static_cast<double>(degrees);
  // The Cornish-Fisher series, good to 0.003 from there on.
  return degrees <= kFirst.size() ? kFirst[degrees - 1]
                                  : kNormalQuantile + inverse * (2.372 + inverse * (2.823 + inverse * 2.556));
}

}  // namespace

double MeanOf(const Groups& groups) {
  double sum = 0;
  for (const std::vector<double>& group : groups) sum += std::reduce(group.begin(), group.end());
  return sum / CountOf(groups);
}

Interval ShareInterval(const Groups& groups) {
  const double share = std::clamp(MeanOf(groups), 0.0, 1.0);
  const double spread = share * (1 - share);
  const double variance = VarianceOfMean(groups);
  const double count = variance > 0 ? std::clamp(spread / variance, static_cast<double>(groups.size()), CountOf(groups))
                                    : CountOf(groups);
  const double pull = kNormalQuantile * kNormalQuantile / count;
  const double centre = (share + pull / 2) / (1 + pull);
  const double reach = std::sqrt(pull * (spread + pull / 4)) / (1 + pull);
  return {std::clamp(centre - reach, 0.0, share), std::clamp(centre + reach, share, 1.0)};
}

std::optional<Interval> MeanInterval(const Groups& groups) {
  if (groups.size() < 2) return std::nullopt;
  const double reach = StudentQuantile(groups.size() - 1) * std::sqrt(VarianceOfMean(groups));
  return Interval{MeanOf(groups) - reach, MeanOf(groups) + reach};
}

}  // namespace kvsift

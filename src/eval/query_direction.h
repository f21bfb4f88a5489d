#pragma once
#include <cstddef>
#include <span>
#include <vector>

namespace kvsift {

/// Finds the direction along which a head's queries lie: their top right singular vector, without centring.
class QueryDirection {
 public:
  explicit QueryDirection(size_t size) : sum_(size), products_(size * size) {}

  void Add(std::span<const float> query);

  /// A unit vector on which the queries project positively on the whole, or zeros if they were all zero.
  std::vector<float> Find() const;

 private:
  std::vector<double> sum_;
  std::vector<float> products_;
};

}  // namespace kvsift

#include "eval/query_direction.h"

#include <cmath>
#include <numeric>

namespace kvsift {

void QueryDirection::Add(std::span<const float> query) {
  for (size_t row = 0; row < query.size(); ++row) {
    const float factor = query[row];
    sum_[row] += factor;
    float* products = &products_[row * query.size()];
    for (size_t column = 0; column < query.size(); ++column) products[column] += factor * query[column];
  }
}

std::vector<float> QueryDirection::Find() const {
  constexpr int kPowerIterations = 200;
  const size_t size = sum_.size();
  // Starting from the sum also settles the sign: the products are positive semi-definite, so each iterate stays on
  // the sum's side.
  std::vector<double> direction = sum_;
  std::vector<double> next(size);
  for (int iteration = 0; iteration < kPowerIterations; ++iteration) {
    for (size_t row = 0; row < size; ++row) {
      next[row] = std::inner_product(direction.begin(), direction.end(), &products_[row * size], 0.0);
    }
    const double length = std::sqrt(std::inner_product(next.begin(), next.end(), next.begin(), 0.0));
    for (size_t row = 0; row < size; ++row) direction[row] = length > 0 ? next[row] / length : 0;
  }
  return {direction.begin(), direction.end()};
}

}  // namespace kvsift

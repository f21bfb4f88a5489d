#include "methods/scorers/query_moments.h"

#include <algorithm>
#include <utility>

#include "base/strings.h"
#include "methods/rotary.h"

namespace kvsift {

QueryMoments::QueryMoments(std::vector<Rope> ropes, size_t sinks) : ropes_(std::move(ropes)), sinks_(sinks) {
  key = Cat("moments after ", sinks);
  reads_queries = true;
}

// The count of tokens comes first. Each query head then has its sum, and the upper triangle of its products.
size_t QueryMoments::Sums(const LayerShape& shape) const {
  return 1 + shape.group * shape.key_size * (shape.key_size + 3) / 2;
}

HeadFloats QueryMoments::Record(std::span<const HeadView> heads, TokenRange tokens) const {
  HeadFloats sums;
  for (const HeadView& head : heads) {
    const size_t size = head.shape().key_size;
    const SlotRange slots = head.SlotsOf({std::max(tokens.begin, head.tokens().begin + sinks_), tokens.end});
    const Matrix group = Unrotated(head.Queries(slots), head, slots, ropes_[head.layer()]);
    std::vector<float>& out = sums.emplace_back(1, static_cast<float>(slots.size()));
    for (size_t member = 0; member < head.shape().group; ++member) {
      const Matrix queries = group.Columns(member * size, size);
      const std::vector<float> sum = queries.ColumnSums();
      out.insert(out.end(), sum.begin(), sum.end());
      const Matrix products = queries.Transposed() * queries;
      for (size_t c = 0; c < size; ++c) out.insert(out.end(), &products[c][c], products[c].data() + size);
    }
  }
  return sums;
}

std::vector<QueryStatistics> QueryMoments::Statistics(std::span<const float> sums, const LayerShape& shape) {
  const size_t size = shape.key_size;
  std::vector<QueryStatistics> group(shape.group, {std::vector<float>(size), Matrix(size, size)});
  if (sums.empty() || sums[0] == 0) return group;
  size_t next = 1;
  for (auto& [mean, covariance] : group) {
    for (float& value : mean) value = sums[next++] / sums[0];
    for (size_t i = 0; i < size; ++i) {
      for (size_t j = i; j < size; ++j)
        covariance[i][j] = covariance[j][i] = sums[next++] / sums[0] - mean[i] * mean[j];
    }
  }
  return group;
}

}  // namespace kvsift

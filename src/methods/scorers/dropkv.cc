#include <algorithm>
#include <cmath>
#include <numeric>

#include "methods/algebra.h"
#include "methods/registry.h"

namespace kvsift {
namespace {

/// Without entry j, the output o of a query that gives it the weight p moves by p / (1 - p) * (o - v).
class DropKv final : public Scorer {
 public:
  DropKv(size_t window, size_t kernel, float epsilon) : window_(window), kernel_(kernel), epsilon_(epsilon) {}

  void Score(const HeadView& head, std::span<float> scores) const override {
    std::ranges::fill(scores, 0.0F);
    const size_t count = head.RecentQueries(window_);
    if (count == 0) return;
    const LayerShape& shape = head.shape();
    const Matrix group = head.Queries({head.size() - count, head.size()});
    const Matrix keys = head.Keys(head.all()).Transposed();
    const Matrix values = head.Values(head.all());
    std::vector<float> moves(head.size());
    for (size_t member = 0; member < shape.group; ++member)
      AddMoves(Attention(group.Columns(member * shape.key_size, shape.key_size) * keys, shape.scale), values, moves);
    for (size_t slot = 0; slot < head.size(); ++slot) {
      const auto near = Neighbourhood(moves, slot, kernel_);
      scores[slot] = std::reduce(near.begin(), near.end()) / static_cast<float>(kernel_ * shape.group);
    }
  }

 private:
  /// Each row is one of the newest queries, and sees the entries up to its own.
  static Matrix Attention(Matrix logits, float scale) {
    for (size_t row = 0; row < logits.rows(); ++row) {
      const size_t visible = logits.columns() - logits.rows() + row + 1;
      for (float& logit : logits[row]) logit *= scale;
      Softmax(logits[row].first(visible));
      std::ranges::fill(logits[row].subspan(visible), 0.0F);
    }
    return logits;
  }

  void AddMoves(const Matrix& weights, const Matrix& values, std::span<float> moves) const {
    const Matrix outputs = weights * values;
    const Matrix overlaps = values * outputs.Transposed();
    std::vector<float> output_squares(outputs.rows());
    for (size_t row = 0; row < outputs.rows(); ++row) output_squares[row] = Dot(outputs[row], outputs[row]);
    for (size_t slot = 0; slot < values.rows(); ++slot) {
      const float value_square = Dot(values[slot], values[slot]);
      for (size_t row = 0; row < outputs.rows(); ++row) {
        const float odds = weights[row][slot] / (std::max(0.0F, 1 - weights[row][slot]) + epsilon_);
        moves[slot] += odds * odds * std::max(0.0F, value_square - 2 * overlaps[slot][row] + output_squares[row]);
      }
    }
  }

  size_t window_;
  size_t kernel_;
  float epsilon_;
};

Method MakeDropKv(Arguments& arguments) {
  const size_t window =
      arguments.Count({"window_size", "Newest tokens, which stay and whose outputs count.", 32}, 1, 4096);
  const size_t kernel = arguments.OddCount({"kernel_size", "Neighbours averaged into each score; odd.", 7}, 255);
  const double epsilon = arguments.Number({"epsilon", "Keeps a weight of 1 from dividing by zero.", 1e-6}, 1e-12, 1);
  return {
      .scorer = Needing<DropKv>({.queries = window, .is_costly = true}, window, kernel, static_cast<float>(epsilon)),
      .protection = {.recent = window}};
}

}  // namespace

MethodSpec DropKvSpec() {
  return {"DropKV", "Keeps the entries whose loss would move the newest queries' outputs most.", "", MakeDropKv};
}

}  // namespace kvsift

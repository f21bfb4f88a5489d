#include "kernels/matrix.h"

#include <algorithm>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/matrix.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.

#include "hwy/highway.h"
#include "kernels/page_product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvsift::HWY_NAMESPACE {
namespace {

void MultiplyImpl(const Matrix& left, const Matrix& right, Matrix& result) {
  static constexpr auto kByRows = MultipliersByRows<KeyPass, float>(std::make_index_sequence<kPanelRows>());
  std::vector<float> packed(left.columns() * kPanelRows);
  const auto* operand = reinterpret_cast<const std::byte*>(right[0].data());
  for (size_t first = 0; first < left.rows(); first += kPanelRows) {
    const size_t rows = std::min(kPanelRows, left.rows() - first);
    for (size_t row = 0; row < rows; ++row) {
      const std::span<const float> from = left[first + row];
      for (size_t k = 0; k < from.size(); ++k) packed[k * kPanelRows + row] = from[k];
    }
    kByRows[rows - 1]({.left = packed.data(),
                       .right = operand,
                       .upcoming = operand,
                       .depth = left.columns(),
                       .columns = right.stride(),
                       .result = result[first].data(),
                       .result_stride = result.stride()});
  }
}

float DotImpl(const float* a, const float* b, size_t count) {
  const Floats d;
  Vector sum = hn::Zero(d);
  for (size_t i = 0; i < count; i += kLanes) {
    sum = hn::MulAdd(hn::LoadN(d, a + i, count - i), hn::LoadN(d, b + i, count - i), sum);
  }
  return hn::ReduceSum(d, sum);
}

float AbsoluteSumImpl(const float* values, size_t count) {
  const Floats d;
  Vector sum = hn::Zero(d);
  for (size_t i = 0; i < count; i += kLanes) sum = hn::Add(sum, hn::Abs(hn::LoadN(d, values + i, count - i)));
  return hn::ReduceSum(d, sum);
}

void SoftmaxImpl(float* logits, size_t count) {
  const Floats d;
  const Vector lowest = hn::Set(d, hwy::LowestValue<float>());
  Vector highest = lowest;
  for (size_t i = 0; i < count; i += kLanes) highest = hn::Max(highest, hn::LoadNOr(lowest, d, logits + i, count - i));
  highest = hn::MaxOfLanes(d, highest);
  Vector sum = hn::Zero(d);
  for (size_t i = 0; i < count; i += kLanes) {
    const Vector gap = hn::Sub(hn::LoadNOr(lowest, d, logits + i, count - i), highest);
    const Vector weight = Exp2(hn::Mul(gap, hn::Set(d, std::numbers::log2e_v<float>)));
    hn::StoreN(weight, d, logits + i, count - i);
    sum = hn::Add(sum, weight);
  }
  const Vector inverse = hn::Set(d, 1 / hn::ReduceSum(d, sum));
  for (size_t i = 0; i < count; i += kLanes) {
    hn::StoreN(hn::Mul(hn::LoadN(d, logits + i, count - i), inverse), d, logits + i, count - i);
  }
}

}  // namespace
}  // namespace kvsift::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvsift {

HWY_EXPORT(MultiplyImpl);
HWY_EXPORT(DotImpl);
HWY_EXPORT(SoftmaxImpl);
HWY_EXPORT(AbsoluteSumImpl);

Matrix::Matrix(size_t rows, size_t columns, std::span<const float> values) : Matrix(rows, columns) {
  for (size_t row = 0; row < rows; ++row)
    std::ranges::copy(values.subspan(row * columns, columns), (*this)[row].begin());
}

Matrix Matrix::Transposed() const {
  Matrix result(columns_, rows_);
  // A few rows at a time, so that each line of the result is written whole.
  for (size_t first = 0; first < rows_; first += kWidestVector) {
    const size_t end = std::min(rows_, first + kWidestVector);
    for (size_t column = 0; column < columns_; ++column) {
      for (size_t row = first; row < end; ++row) result[column][row] = (*this)[row][column];
    }
  }
  return result;
}

Matrix Matrix::Columns(size_t begin, size_t count) const {
  Matrix result(rows_, count);
  for (size_t row = 0; row < rows_; ++row) std::ranges::copy((*this)[row].subspan(begin, count), result[row].begin());
  return result;
}

std::vector<float> Matrix::ColumnSums() const {
  std::vector<double> sums(columns_);
  for (size_t row = 0; row < rows_; ++row) {
    for (size_t column = 0; column < columns_; ++column) sums[column] += (*this)[row][column];
  }
  return {sums.begin(), sums.end()};
}

std::vector<float> Matrix::Packed() const {
  std::vector<float> values;
  values.reserve(rows_ * columns_);
  for (size_t row = 0; row < rows_; ++row) values.insert(values.end(), (*this)[row].begin(), (*this)[row].end());
  return values;
}

Matrix operator*(const Matrix& left, const Matrix& right) {
  Matrix result(left.rows(), right.columns());
  HWY_DYNAMIC_DISPATCH(MultiplyImpl)(left, right, result);
  return result;
}

float Dot(std::span<const float> a, std::span<const float> b) {
  return HWY_DYNAMIC_DISPATCH(DotImpl)(a.data(), b.data(), a.size());
}

void Softmax(std::span<float> logits) { HWY_DYNAMIC_DISPATCH(SoftmaxImpl)(logits.data(), logits.size()); }

float Norm(std::span<const float> values) { return std::sqrt(Dot(values, values)); }

float AbsoluteSum(std::span<const float> values) {
  return HWY_DYNAMIC_DISPATCH(AbsoluteSumImpl)(values.data(), values.size());
}

}  // namespace kvsift
#endif

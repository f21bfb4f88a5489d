#pragma once
#include <cstddef>
#include <span>
#include <vector>

#include "kernels/page_layout.h"

namespace kvsift {

/// Floats by row. Rows are padded with zeros to whole vectors.
class Matrix {
 public:
  Matrix() = default;
  Matrix(size_t rows, size_t columns) : rows_(rows), columns_(columns), data_(rows * stride()) {}
  /// From rows that lie one after another.
  Matrix(size_t rows, size_t columns, std::span<const float> values);

  size_t rows() const { return rows_; }
  size_t columns() const { return columns_; }
  size_t stride() const { return RoundUp(columns_, kWidestVector); }

  std::span<float> operator[](size_t row) { return {data_.data() + row * stride(), columns_}; }
  std::span<const float> operator[](size_t row) const { return {data_.data() + row * stride(), columns_}; }

  Matrix Transposed() const;
  Matrix Columns(size_t begin, size_t count) const;
  std::vector<float> ColumnSums() const;
  /// The rows one after another, without their padding.
  std::vector<float> Packed() const;

 private:
  size_t rows_ = 0;
  size_t columns_ = 0;
  std::vector<float> data_;
};

/// Runs on the CPU's widest vectors, which a library compiled for any x86-64 would not use.
Matrix operator*(const Matrix& left, const Matrix& right);

float Dot(std::span<const float> a, std::span<const float> b);
float Norm(std::span<const float> values);
float AbsoluteSum(std::span<const float> values);
void Softmax(std::span<float> logits);

}  // namespace kvsift

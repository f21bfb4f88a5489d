// Apart from the rest of algebra.h, because Eigen is slow to compile.
#include <Eigen/Cholesky>

#include "methods/algebra.h"

namespace kvsift {

std::vector<float> Leverages(const Matrix& rows, const Matrix& gram, double ridge) {
  using Rows = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  const auto size = static_cast<Eigen::Index>(gram.rows());
  const Eigen::OuterStride<> stride(static_cast<Eigen::Index>(gram.stride()));
  const Eigen::MatrixXd square =
      Eigen::Map<const Rows, 0, Eigen::OuterStride<>>(gram[0].data(), size, size, stride).cast<double>();
  Eigen::MatrixXd inverse = Eigen::MatrixXd::Identity(size, size);
  Eigen::LLT<Eigen::MatrixXd> cholesky(square + ridge * inverse);
  while (cholesky.info() != Eigen::Success && std::isfinite(ridge)) {
    ridge *= 10;
    cholesky.compute(square + ridge * inverse);
  }
  cholesky.matrixL().solveInPlace(inverse);

  Matrix whitening(gram.rows(), gram.rows());
  Eigen::Map<Rows, 0, Eigen::OuterStride<>>(whitening[0].data(), size, size, stride) =
      inverse.transpose().cast<float>();
  const Matrix white = rows * whitening;
  std::vector<float> leverages(rows.rows());
  for (size_t row = 0; row < rows.rows(); ++row) leverages[row] = Dot(white[row], white[row]);
  return leverages;
}

}  // namespace kvsift

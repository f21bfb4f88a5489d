#pragma once
#include <algorithm>
#include <functional>
#include <string>
#include <vector>

#include "kernels/matrix.h"
#include "methods/files/tensor_file.h"

namespace kvsift {

/// A torch.nn.Linear, read from a side file.
class LinearMap {
 public:
  LinearMap(const TensorFile& file, const std::string& name, size_t inputs, size_t outputs, bool has_bias = true)
      : weights_(Matrix(outputs, inputs, file.Read(name + ".weight", {outputs, inputs})).Transposed()),
        bias_(has_bias ? file.Read(name + ".bias", {outputs}) : std::vector<float>(outputs)) {}

  Matrix operator()(const Matrix& rows) const {
    Matrix result = rows * weights_;
    for (size_t row = 0; row < result.rows(); ++row)
      std::ranges::transform(result[row], bias_, result[row].begin(), std::plus());
    return result;
  }

 private:
  Matrix weights_;
  std::vector<float> bias_;
};

}  // namespace kvsift

#include "runtime/weight_products.h"

#include <algorithm>
#include <cstring>
#include <random>
#include <utility>

#include "base/arithmetic.h"

namespace kvsift {
namespace {

/// Every row of a multiple of this many takes the wide path. With fewer for an expert, its rows take the narrow one.
constexpr int64_t kWideRows = 8;
/// Where less than this share of the arithmetic has two paths, as in an f32 router, prompts take the narrow one too.
constexpr double kLeastWideShare = 1.0 / 32;
constexpr int64_t kProbedWeightRows = 64;

bool IsHostProduct(const ggml_tensor& node) {
  if ((node.op != GGML_OP_MUL_MAT && node.op != GGML_OP_MUL_MAT_ID) || (node.flags & GGML_TENSOR_FLAG_COMPUTE) == 0)
    return false;
  ggml_backend_buffer_t weights = node.src[0]->buffer;
  return !ggml_is_empty(&node) && node.src[1]->type == GGML_TYPE_F32 && weights != nullptr &&
         ggml_backend_buffer_get_usage(weights) != GGML_BACKEND_BUFFER_USAGE_COMPUTE &&
         ggml_backend_buffer_is_host(node.buffer);
}

char* At(const ggml_tensor& tensor, int64_t row, int64_t plane = 0, int64_t volume = 0) {
  return static_cast<char*>(tensor.data) + row * tensor.nb[1] + plane * tensor.nb[2] + volume * tensor.nb[3];
}

/// A matrix with the tensor's type and width.
ggml_tensor RowsAt(ggml_tensor tensor, void* data, int64_t rows, size_t stride = 0) {
  tensor.data = data;
  tensor.ne[1] = rows;
  tensor.ne[2] = tensor.ne[3] = 1;
  tensor.nb[1] = stride > 0 ? stride : ggml_row_size(tensor.type, tensor.ne[0]);
  tensor.nb[2] = tensor.nb[3] = rows * tensor.nb[1];
  return tensor;
}

/// Each row of the matrix becomes a plane of its own.
ggml_tensor AsPlanes(ggml_tensor matrix) {
  std::swap(matrix.ne[1], matrix.ne[2]);
  matrix.nb[2] = matrix.nb[1];
  return matrix;
}

}  // namespace

void WeightProducts::Survey(const ggml_tensor& node) {
  if (!IsHostProduct(node) || IsOutput(node)) return;
  const auto count = static_cast<double>(ggml_nelements(&node) * node.src[0]->ne[0]);
  multiplications_ += count;
  two_path_multiplications_ += HasTwoPaths(node) ? count : 0;
}

bool WeightProducts::roles_differ() const { return two_path_multiplications_ > kLeastWideShare * multiplications_; }

bool WeightProducts::IsOutput(const ggml_tensor& node) const { return std::cmp_equal(node.ne[0], vocabulary_); }

// A prompt has only one row of logits.
bool WeightProducts::IsWide(const ggml_tensor& node, TokenRole role) const {
  return role == TokenRole::kPrompt && roles_differ() && !IsOutput(node);
}

bool WeightProducts::HasTwoPaths(const ggml_tensor& node) {
  ggml_tensor weights = *node.src[0];
  const Kind kind{node.op, weights.type, ggml_backend_buffer_get_type(weights.buffer), weights.ne[0], weights.ne[1]};
  if (const auto known = has_two_paths_.find(kind); known != has_two_paths_.end()) return known->second;
  // Weights that ggml has laid out in its own way are tried whole.
  if (ggml_backend_buffer_is_host(weights.buffer)) {
    const int64_t rows = std::min(weights.ne[1], kProbedWeightRows + weights.ne[1] % kProbedWeightRows);
    weights = RowsAt(weights, weights.data, rows, weights.nb[1]);
  }
  std::vector<float> inputs(kWideRows * weights.ne[0]);
  std::ranges::generate(inputs, [random = std::minstd_rand(1)]() mutable {
    return std::uniform_real_distribution<float>(-1, 1)(random);
  });
  ggml_tensor product = node;
  product.src[0] = &weights;
  product.ne[0] = weights.ne[1];
  const auto results = [&](int64_t batch) {
    std::vector<float> outputs(kWideRows * weights.ne[1]);
    for (int64_t first = 0; first < kWideRows; first += batch) {
      rows_.clear();
      for (int64_t row = first; row < first + batch; ++row)
        rows_.emplace_back(&inputs[row * weights.ne[0]], &outputs[row * weights.ne[1]]);
      ComputePadded(product, std::vector<int32_t>(node.op == GGML_OP_MUL_MAT_ID ? batch : 0));
    }
    return outputs;
  };
  return has_two_paths_[kind] = results(1) != results(kWideRows);
}

bool WeightProducts::Replaces(const ggml_tensor& node, TokenRole role) {
  if (!IsHostProduct(node)) return false;
  const bool is_wide = IsWide(node, role);
  if (node.op == GGML_OP_MUL_MAT_ID) return (is_wide || node.ne[2] >= kWideRows) && HasTwoPaths(node);
  // Rows that lie apart take a third path.
  return (is_wide ? node.ne[1] % kWideRows > 0 || !ggml_is_contiguous(node.src[1]) : node.ne[1] > 1) &&
         HasTwoPaths(node);
}

void WeightProducts::Compute(const ggml_tensor& node, TokenRole role) {
  const bool is_wide = IsWide(node, role);
  if (node.op == GGML_OP_MUL_MAT_ID) return is_wide ? ComputeExpertsWide(node) : ComputeExpertsNarrow(node);
  const ggml_tensor& weights = *node.src[0];
  const ggml_tensor& inputs = *node.src[1];
  const int64_t planes = ggml_is_matrix(&weights) && ggml_is_contiguous(&inputs) ? 1 : node.ne[2] * node.ne[3];
  const int64_t rows = ggml_nrows(&node) / planes;
  for (int64_t index = 0; index < planes; ++index) {
    const int64_t plane = index % node.ne[2];
    const int64_t volume = index / node.ne[2];
    ggml_tensor matrix = weights;
    if (!ggml_is_matrix(&weights)) {
      matrix = RowsAt(weights, At(weights, 0, plane * weights.ne[2] / node.ne[2], volume * weights.ne[3] / node.ne[3]),
                      weights.ne[1], weights.nb[1]);
    }
    ggml_tensor own =
        RowsAt(inputs, At(inputs, 0, plane, volume), rows, planes > 1 || rows == inputs.ne[1] ? inputs.nb[1] : 0);
    ggml_tensor product = RowsAt(node, At(node, 0, plane, volume), rows);
    product.src[0] = &matrix;
    product.src[1] = &own;
    is_wide ? ComputeWide(product) : ComputeNarrow(product);
  }
}

void WeightProducts::ComputeNarrow(ggml_tensor product) const {
  ggml_tensor inputs = AsPlanes(*product.src[1]);
  product.src[1] = &inputs;
  team_.Compute(AsPlanes(product));
}

void WeightProducts::ComputeWide(const ggml_tensor& product) {
  const ggml_tensor& inputs = *product.src[1];
  const int64_t in_place = ggml_is_contiguous(&inputs) ? product.ne[1] / kWideRows * kWideRows : 0;
  if (in_place > 0) {
    ggml_tensor first_inputs = RowsAt(inputs, inputs.data, in_place);
    ggml_tensor first = RowsAt(product, product.data, in_place);
    first.src[1] = &first_inputs;
    team_.Compute(first);
  }
  rows_.clear();
  for (int64_t row = in_place; row < product.ne[1]; ++row) rows_.emplace_back(At(inputs, row), At(product, row));
  rows_.resize(RoundUp(rows_.size(), kWideRows));
  ComputePadded(product);
}

// A token chooses an expert only once.
void WeightProducts::ComputeExpertsNarrow(ggml_tensor product) const {
  ggml_tensor inputs = *product.src[1];
  ggml_tensor choices = *product.src[2];
  product.src[1] = &inputs;
  product.src[2] = &choices;
  for (int64_t left = product.ne[2], tokens = 0; left > 0; left -= tokens) {
    product.data = At(product, 0, tokens);
    inputs.data = At(inputs, 0, tokens);
    choices.data = At(choices, tokens);
    tokens = product.ne[2] = inputs.ne[2] = choices.ne[1] = std::min(left, kWideRows - 1);
    team_.Compute(product);
  }
}

void WeightProducts::ComputeExpertsWide(const ggml_tensor& product) {
  const ggml_tensor& inputs = *product.src[1];
  const ggml_tensor& choices = *product.src[2];
  std::map<int32_t, decltype(rows_)> by_expert;
  for (int64_t token = 0; token < choices.ne[1]; ++token) {
    for (int64_t choice = 0; choice < choices.ne[0]; ++choice) {
      by_expert[reinterpret_cast<const int32_t*>(At(choices, token))[choice]].emplace_back(
          At(inputs, choice % inputs.ne[1], token), At(product, choice, token));
    }
  }
  const auto is_full = [](const auto& chosen) { return std::ssize(chosen.second) >= kWideRows; };
  if (std::erase_if(by_expert, is_full) > 0) team_.Compute(product);
  // The others' rows are done again.
  rows_.clear();
  std::vector<int32_t> experts;
  for (const auto& [expert, rows] : by_expert) {
    rows_.insert(rows_.end(), rows.begin(), rows.end());
    experts.insert(experts.end(), kWideRows, expert);
    rows_.resize(experts.size());
  }
  ComputePadded(product, std::move(experts));
}

void WeightProducts::ComputePadded(ggml_tensor product, std::vector<int32_t> experts) {
  if (rows_.empty()) return;
  std::vector<float> floats(rows_.size() * (product.src[1]->ne[0] + product.ne[0]));
  ggml_tensor inputs = RowsAt(*product.src[1], floats.data(), std::ssize(rows_));
  product = RowsAt(product, At(inputs, 0, 1), std::ssize(rows_));
  product.src[1] = &inputs;
  const size_t input_bytes = inputs.nb[1];
  for (int64_t row = 0; const auto& [input, result] : rows_) {
    if (input != nullptr) std::memcpy(At(inputs, row), input, input_bytes);
    ++row;
  }
  if (experts.empty()) {
    team_.Compute(product);
  } else {
    ggml_tensor choices = *product.src[2];
    choices.ne[0] = 1;
    choices = RowsAt(choices, experts.data(), std::ssize(experts));
    inputs = AsPlanes(inputs);
    product.src[2] = &choices;
    team_.Compute(AsPlanes(product));
  }
  for (int64_t row = 0; const auto& [input, result] : rows_) {
    if (result != nullptr) std::memcpy(result, At(product, row), product.nb[1]);
    ++row;
  }
}

}  // namespace kvsift

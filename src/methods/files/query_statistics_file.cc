#include "methods/files/query_statistics_file.h"

#include <algorithm>

#include "methods/files/channel_order.h"
#include "methods/files/tensor_file.h"

namespace kvsift {
namespace {

/// The two tensors, without their values.
std::vector<NamedTensor> Layout(const ModelFacts& model) {
  const LayerShape& shape = model.layers[0];
  const auto differs = [&](const LayerShape& other) {
    return other.kv_heads != shape.kv_heads || other.group != shape.group || other.key_size != shape.key_size;
  };
  if (std::ranges::any_of(model.layers, differs))
    throw InputError("a file of query statistics needs a model whose layers all have one shape.");
  return {{"query_mean", {model.layers.size(), shape.query_heads(), shape.key_size}, {}},
          {"query_cov", {model.layers.size(), shape.query_heads(), shape.key_size, shape.key_size}, {}}};
}

/// Calls `visit` with each number of the table and its counterpart in the tensors.
template <typename Table, typename Visitor>
void Pair(Table& table, std::vector<NamedTensor>& tensors, const ModelFacts& model, const Visitor& visit) {
  const LayerShape& shape = model.layers[0];
  const size_t size = shape.key_size;
  const std::vector<size_t> originals = OriginalChannels(model, size);
  for (size_t index = 0; index < table.size() * shape.query_heads(); ++index) {
    auto& [mean, covariance] =
        table[index / shape.query_heads()][index / shape.group % shape.kv_heads][index % shape.group];
    for (size_t i = 0; i < size; ++i) {
      const size_t row = index * size + originals[i];
      visit(mean[i], tensors[0].values[row]);
      for (size_t j = 0; j < size; ++j) visit(covariance[i][j], tensors[1].values[row * size + originals[j]]);
    }
  }
}

}  // namespace

StatisticsTable LoadQueryStatistics(const std::string& path, const ModelFacts& model) {
  const TensorFile file(path);
  std::vector<NamedTensor> tensors = Layout(model);
  for (NamedTensor& tensor : tensors) tensor.values = file.Read(tensor.name, tensor.shape);
  StatisticsTable table;
  for (const LayerShape& shape : model.layers) table.emplace_back(shape.kv_heads, QueryMoments::Statistics({}, shape));
  Pair(table, tensors, model, [](float& ours, float stored) { ours = stored; });
  return table;
}

std::string SerializeQueryStatistics(const StatisticsTable& table, const ModelFacts& model) {
  std::vector<NamedTensor> tensors = Layout(model);
  const LayerShape& shape = model.layers[0];
  tensors[0].values.resize(model.layers.size() * shape.query_heads() * shape.key_size);
  tensors[1].values.resize(tensors[0].values.size() * shape.key_size);
  Pair(table, tensors, model, [](float ours, float& stored) { stored = ours; });
  return SerializeTensors(tensors);
}

}  // namespace kvsift

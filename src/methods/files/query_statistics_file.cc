#include "methods/files/query_statistics_file.h"

#include <algorithm>

#include "base/strings.h"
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

NamedTensor LengthsLayout(const ModelFacts& model) {
  return {"query_abs_mean", {model.layers.size(), model.layers[0].query_heads(), model.layers[0].key_size / 2}, {}};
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

CentreTable LoadQueryCentres(const std::string& path, const ModelFacts& model) {
  const TensorFile file(path);
  const NamedTensor of_means = Layout(model)[0];
  const NamedTensor of_lengths = LengthsLayout(model);
  if (!file.Has(of_lengths.name))
    throw InputError(Cat(Quote(path), " lacks the queries' lengths. Make it anew with `kvsift calibrate`."));
  const std::vector<float> means = file.Read(of_means.name, of_means.shape);
  const std::vector<float> lengths = file.Read(of_lengths.name, of_lengths.shape);
  const LayerShape& shape = model.layers[0];
  const size_t pairs = shape.key_size / 2;
  const std::vector<size_t> originals = OriginalChannels(model, shape.key_size);
  CentreTable table(model.layers.size(), std::vector<std::vector<QueryCentre>>(shape.kv_heads));
  for (size_t index = 0; index < table.size() * shape.query_heads(); ++index) {
    QueryCentre& centre = table[index / shape.query_heads()][index / shape.group % shape.kv_heads].emplace_back();
    for (const size_t channel : originals) centre.mean.push_back(means[index * shape.key_size + channel]);
    centre.mean_lengths.assign(lengths.data() + index * pairs, lengths.data() + (index + 1) * pairs);
  }
  return table;
}

std::string SerializeQueryStatistics(const StatisticsTable& table, std::vector<float> mean_lengths,
                                     const ModelFacts& model) {
  std::vector<NamedTensor> tensors = Layout(model);
  const LayerShape& shape = model.layers[0];
  tensors[0].values.resize(model.layers.size() * shape.query_heads() * shape.key_size);
  tensors[1].values.resize(tensors[0].values.size() * shape.key_size);
  Pair(table, tensors, model, [](float ours, float& stored) { stored = ours; });
  mean_lengths.resize(model.layers.size() * shape.query_heads() * (shape.key_size / 2));
  tensors.emplace_back(LengthsLayout(model)).values = std::move(mean_lengths);
  return SerializeTensors(tensors);
}

}  // namespace kvsift

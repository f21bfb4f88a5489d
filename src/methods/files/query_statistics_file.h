#pragma once
#include <string>
#include <vector>

#include "methods/files/side_file.h"
#include "methods/scorers/query_moments.h"

namespace kvsift {

/// With one item for each query head of a group.
using StatisticsTable = PerHead<std::vector<QueryStatistics>>;

/// Where one query head's queries lie before RoPE.
struct QueryCentre {
  std::vector<float> mean;
  std::vector<float> mean_lengths;  // Of each rotary pair.
};
using CentreTable = PerHead<std::vector<QueryCentre>>;

// All use the layout that Expected Attention's authors publish, with one more tensor, and throw InputError.
CentreTable LoadQueryCentres(const std::string& path, const ModelFacts& model);
StatisticsTable LoadQueryStatistics(const std::string& path, const ModelFacts& model);
/// `mean_lengths` are by layer, query head and pair.
std::string SerializeQueryStatistics(const StatisticsTable& table, std::vector<float> mean_lengths,
                                     const ModelFacts& model);

}  // namespace kvsift

#pragma once
#include <string>
#include <vector>

#include "methods/files/side_file.h"
#include "methods/scorers/query_moments.h"

namespace kvsift {

/// With one item for each query head of a group.
using StatisticsTable = PerHead<std::vector<QueryStatistics>>;

// Both use the layout that Expected Attention's authors publish, and throw InputError.
StatisticsTable LoadQueryStatistics(const std::string& path, const ModelFacts& model);
std::string SerializeQueryStatistics(const StatisticsTable& table, const ModelFacts& model);

}  // namespace kvsift

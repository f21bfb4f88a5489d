#pragma once
#include <cstddef>
#include <string>
#include <vector>

#include "methods/model_facts.h"

namespace kvsift {

/// One value per layer and KV head.
template <typename T>
using PerHead = std::vector<std::vector<T>>;

/// The window of DuoAttention's published tables, and so of calibration.
inline constexpr size_t kStreamingSinks = 128;
inline constexpr size_t kStreamingRecent = 256;

/// What `kvsift calibrate` measures of a model.
struct SideData {
  PerHead<std::vector<float>> filters;  // Q-Filters: a direction among the keys' channels.
  PerHead<float> gates;                 // DuoAttention: high for a head that looks far back.
};

std::string SerializeSideFile(const SideData& data, const ModelFacts& model);

/// Each throws InputError if the file is missing, damaged, newer or made for another model.
/// LoadFilters also reads the Q-Filters authors' safetensors, of which only the shape can be checked.
PerHead<std::vector<float>> LoadFilters(const std::string& path, const ModelFacts& model);
/// Also reads the DuoAttention authors' tables, named *.tsv, of which only the shape can be checked.
PerHead<float> LoadGates(const std::string& path, const ModelFacts& model);

}  // namespace kvsift

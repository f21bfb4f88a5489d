#include "methods/files/restoration_folder.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/json.h"
#include "base/strings.h"
#include "kvsift/text.h"
#include "methods/files/channel_order.h"
#include "methods/files/tensor_file.h"

namespace kvsift {
namespace {

constexpr size_t kMaxRestoredEntries = 64;

[[noreturn]] void RefuseFolder(const std::string& folder, std::string_view fault) {
  throw InputError(Cat("the adapter in ", Quote(folder), " ", fault, "."));
}

float ReadScale(const std::string& folder) {
  try {
    const Json config = ParseJson(ReadTextFile(folder + "/adapter_config.json"), 8);
    for (const char* option : {"use_dora", "rank_pattern", "alpha_pattern"}) {
      const Json value = config.value(option, Json());
      if (!value.empty() && value != false)
        RefuseFolder(folder, Cat("uses ", option, ", which kvsift does not support"));
    }
    const auto rank = config.at("r").get<double>();
    const auto scale = static_cast<float>(config.at("lora_alpha").get<double>() /
                                          (config.value("use_rslora", false) ? std::sqrt(rank) : rank));
    if (std::isfinite(scale)) return scale;
  } catch (const JsonPastLimit& error) {
    RefuseFolder(folder, Cat("has an adapter_config.json that ", error.what()));
  } catch (const Json::exception&) {
    RefuseFolder(folder, "has a damaged adapter_config.json");
  }
  RefuseFolder(folder, "has a bad rank in its adapter_config.json");
}

Matrix ReadMatrix(const TensorFile& file, const std::string& name) {
  const size_t rows = file.Length(name, 0);
  const size_t columns = file.Length(name, 1);
  return {rows, columns, file.Read(name, {rows, columns})};
}

/// Scales the rows, and moves each run of them from the `originals` order to the model's.
Matrix Arranged(const Matrix& rows, float scale, const std::vector<size_t>& originals) {
  Matrix arranged(rows.rows(), rows.columns());
  for (size_t row = 0; row < RoundDown(rows.rows(), originals.size()); ++row) {
    const size_t from = RoundDown(row, originals.size()) + originals[row % originals.size()];
    std::ranges::transform(rows[from], arranged[row].begin(), [&](float value) { return value * scale; });
  }
  return arranged;
}

}  // namespace

Restoration LoadRestoration(const std::string& folder, const ModelFacts& model) {
  const std::map<std::string, std::string> modules = {
      {"self_attn.q_proj", "attn_q"},      {"self_attn.k_proj", "attn_k"}, {"self_attn.v_proj", "attn_v"},
      {"self_attn.o_proj", "attn_output"}, {"mlp.gate_proj", "ffn_gate"},  {"mlp.up_proj", "ffn_up"},
      {"mlp.down_proj", "ffn_down"}};
  const float scale = ReadScale(folder);
  Restoration restoration{ReadMatrix(TensorFile(folder + "/restore_embeddings.safetensors"), "restore_embeddings"), {}};
  if (!model.bounded.empty()) RefuseFolder(folder, "cannot be fitted to a model with sliding or recurrent layers");
  if (restoration.embeddings.columns() != model.layers[0].input_size)
    RefuseFolder(folder, "is for a model of another width");
  if (restoration.embeddings.rows() > kMaxRestoredEntries)
    RefuseFolder(folder, Cat("has more than ", kMaxRestoredEntries, " embeddings"));
  const TensorFile file(folder + "/adapter_model.safetensors");
  for (size_t layer = 0; layer < model.layers.size(); ++layer) {
    for (const auto& [theirs, ours] : modules) {
      const std::string name = Cat("base_model.model.model.layers.", layer, '.', theirs);
      if (!file.Has(name + ".lora_A.weight")) continue;
      const bool has_channels = ours == "attn_q" || ours == "attn_k";
      const auto originals =
          has_channels ? OriginalChannels(model, model.layers[layer].key_size) : std::vector<size_t>{0};
      restoration.adapter.push_back({Cat("blk.", layer, '.', ours, ".weight"),
                                     ReadMatrix(file, name + ".lora_A.weight"),
                                     Arranged(ReadMatrix(file, name + ".lora_B.weight"), scale, originals)});
    }
  }
  if (restoration.adapter.empty() || 2 * restoration.adapter.size() != file.Names().size()) {
    RefuseFolder(folder, "changes other weights than the projections of this model's layers");
  }
  return restoration;
}

}  // namespace kvsift

#include "methods/files/side_file.h"

#include <algorithm>
#include <cmath>
#include <sstream>

#include "base/json.h"
#include "base/strings.h"
#include "kvsift/error.h"
#include "kvsift/text.h"
#include "methods/files/channel_order.h"
#include "methods/files/tensor_file.h"

namespace kvsift {
namespace {

constexpr std::string_view kFormat = "kvsift-calibration";
constexpr int kVersion = 1;

[[noreturn]] void RefuseSideFile(const std::string& path, std::string_view fault) {
  throw InputError(Cat("the side file ", Quote(path), " ", fault, ". Make one with `kvsift calibrate`."));
}

template <typename T>
PerHead<T> ReadTable(const std::string& path, const ModelFacts& model, const char* key) {
  try {
    const Json json = ParseJson(ReadTextFile(path), 4);
    if (json.at("format").get<std::string>() != kFormat) RefuseSideFile(path, "is another kind of file");
    if (json.at("version") != kVersion) RefuseSideFile(path, "is from another version of kvsift");
    if (!model.has_fingerprint(json.at("fingerprint"))) RefuseSideFile(path, "was made for another model");
    return json.at(key).get<PerHead<T>>();
  } catch (const JsonPastLimit& error) {
    RefuseSideFile(path, error.what());
  } catch (const Json::exception&) {
    RefuseSideFile(path, "is cut off, damaged or another kind of file");
  }
}

PerHead<float> ReadTsv(const std::string& path) {
  PerHead<float> table;
  std::istringstream lines(ReadTextFile(path));
  size_t number = 0;
  for (std::string line; std::getline(lines, line);) {
    ++number;
    if (Trim(line).empty()) continue;
    std::istringstream cells{std::string(Trim(line))};
    cells.imbue(std::locale::classic());
    std::vector<float>& row = table.emplace_back();
    while (!cells.eof()) {
      if (!(cells >> row.emplace_back()))
        RefuseSideFile(path, Cat("has something other than numbers on line ", number));
    }
  }
  return table;
}

/// The authors' filters point away from the queries.
PerHead<std::vector<float>> ReadPublishedFilters(const std::string& path, const ModelFacts& model) {
  const LayerShape& shape = model.layers[0];
  const TensorFile file(path);
  const std::vector<float> values = file.Read("q_filters", {model.layers.size(), shape.kv_heads, shape.key_size});
  const std::vector<size_t> originals = OriginalChannels(model, shape.key_size);
  PerHead<std::vector<float>> filters(model.layers.size());
  for (size_t row = 0; row < model.layers.size() * shape.kv_heads; ++row) {
    std::vector<float>& filter = filters[row / shape.kv_heads].emplace_back();
    for (const size_t channel : originals) filter.push_back(-values[row * shape.key_size + channel]);
  }
  return filters;
}

template <typename T>
void RequireShape(const PerHead<T>& table, const std::string& path, const ModelFacts& model) {
  if (std::ranges::equal(table, model.layers, {}, &std::vector<T>::size, &LayerShape::kv_heads)) return;
  RefuseSideFile(path, Cat("does not fit this model, which has ", model.layers.size(), " layers of ",
                           model.layers[0].kv_heads, " KV heads"));
}

}  // namespace

std::string SerializeSideFile(const SideData& data, const ModelFacts& model) {
  const Json json = {{"format", kFormat},
                     {"version", kVersion},
                     {"fingerprint", model.fingerprint()},
                     {"duoattention", data.gates},
                     {"qfilter", data.filters}};
  return json.dump() + "\n";
}

PerHead<std::vector<float>> LoadFilters(const std::string& path, const ModelFacts& model) {
  auto filters =
      NamesTensorFile(path) ? ReadPublishedFilters(path, model) : ReadTable<std::vector<float>>(path, model, "qfilter");
  RequireShape(filters, path, model);
  for (size_t layer = 0; layer < filters.size(); ++layer) {
    for (const std::vector<float>& filter : filters[layer]) {
      const bool is_finite = std::ranges::all_of(filter, [](float value) { return std::isfinite(value); });
      if (!is_finite || filter.size() != model.layers[layer].key_size)
        RefuseSideFile(path, Cat("has a bad filter in layer ", layer));
    }
  }
  return filters;
}

PerHead<float> LoadGates(const std::string& path, const ModelFacts& model) {
  auto gates = Lowercase(path).ends_with(".tsv") ? ReadTsv(path) : ReadTable<float>(path, model, "duoattention");
  RequireShape(gates, path, model);
  return gates;
}

}  // namespace kvsift

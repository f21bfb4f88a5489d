#include "server/request.h"

namespace kvsift::server {

std::vector<float> ReadScales(const Backend& backend, Fields& body) {
  const std::vector<LoraAdapter> adapters = backend.adapters.List();
  std::vector<float> scales(adapters.size());
  std::vector<Fields> listed = body.Objects("lora");
  if (listed.empty()) std::ranges::transform(adapters, scales.begin(), &LoraAdapter::scale);
  for (Fields& adapter : listed) {
    adapter.Required("id");
    const size_t id = adapter.Count("id").value_or(0);
    if (id >= scales.size())
      adapter.Fail("id", "names none of the " + std::to_string(scales.size()) + " adapters of --lora");
    scales[id] = static_cast<float>(adapter.Number("scale").value_or(0));
  }
  return scales;
}

Answer ListAdapters(const Backend& backend, const Call& /*call*/) {
  Json list = Json::array();
  for (const LoraAdapter& adapter : backend.adapters.List())
    list.push_back({{"id", list.size()}, {"path", adapter.path}, {"scale", adapter.scale}});
  return {apps::Dump(list)};
}

Answer ScaleAdapters(const Backend& backend, const Call& call) {
  const Json json = {{"lora", ParseBody(call)}};
  Fields body(json, backend.leniency);
  backend.adapters.SetScales(json["lora"] == Json::array() ? std::vector<float>(backend.adapters.List().size())
                                                           : ReadScales(backend, body));
  return {R"({"success":true})"};
}

}  // namespace kvsift::server

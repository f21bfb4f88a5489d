// The fields that say how tokens are drawn.
#include <charconv>

#include "server/request.h"

namespace kvsift::server {
namespace {

/// A setting of llama-server, which brings a value into its range.
struct Real {
  const char* name;
  float Sampling::* field;
  float least = -1e30F;
  float most = 1e30F;
};

constexpr std::array<Real, 18> kReals = {{{"temperature", &Sampling::temperature},
                                          {"dynatemp_range", &Sampling::dynatemp_range},
                                          {"dynatemp_exponent", &Sampling::dynatemp_exponent},
                                          {"top_p", &Sampling::top_p, 0, 1},
                                          {"min_p", &Sampling::min_p, 0, 1},
                                          {"top_n_sigma", &Sampling::top_n_sigma},
                                          {"xtc_probability", &Sampling::xtc_probability, 0, 1},
                                          {"xtc_threshold", &Sampling::xtc_threshold, 0, 1},
                                          {"typical_p", &Sampling::typical_p, 0, 1},
                                          {"repeat_penalty", &Sampling::repeat_penalty},
                                          {"presence_penalty", &Sampling::presence_penalty},
                                          {"frequency_penalty", &Sampling::frequency_penalty},
                                          {"dry_multiplier", &Sampling::dry_multiplier},
                                          {"dry_base", &Sampling::dry_base},
                                          {"mirostat_tau", &Sampling::mirostat_tau},
                                          {"mirostat_eta", &Sampling::mirostat_eta},
                                          {"adaptive_target", &Sampling::adaptive_target, -1000, 1},
                                          {"adaptive_decay", &Sampling::adaptive_decay}}};

constexpr std::array<std::pair<const char*, int32_t Sampling::*>, 6> kWholes = {
    {{"top_k", &Sampling::top_k},
     {"repeat_last_n", &Sampling::repeat_last_n},
     {"dry_allowed_length", &Sampling::dry_allowed_length},
     {"dry_penalty_last_n", &Sampling::dry_penalty_last_n},
     {"mirostat", &Sampling::mirostat},
     {"min_keep", &Sampling::min_keep}}};

/// An object of ids, or a list of pairs. A token may be given as text, and a bias as false, which bans it.
void ReadBiases(const Model& model, Fields& body, Sampling& sampling) {
  const Json* biases = body.Find("logit_bias");
  if (biases == nullptr) return;
  sampling.logit_bias.clear();
  for (const auto& item : biases->items()) {
    Json pair = item.value();
    if (biases->is_object()) {
      const std::string& key = item.key();
      uint32_t id = 0;
      const auto [end, fault] = std::from_chars(key.data(), key.data() + key.size(), id);
      pair = Json::array({fault == std::errc() && *end == '\0' ? Json(id) : Json(key), pair});
    }
    if (!pair.is_array() || pair.size() != 2 || !(pair[1].is_number() || pair[1] == false)) {
      body.Fail("logit_bias", "must give each token a number, or false");
    }
    const float bias = pair[1] == false ? -std::numeric_limits<float>::infinity()
                                        : static_cast<float>(std::clamp(pair[1].get<double>(), -1e6, 1e6));
    for (const Token token : ReadTokens(model, Json::array({pair[0]}), "logit_bias", false)) {
      sampling.logit_bias.emplace_back(token, bias);
    }
  }
}

void ReadConstraint(Fields& body, Request& request) {
  const std::string grammar = body.Text("grammar").value_or("");
  std::optional<Schema> schema;
  if (std::optional<Fields> format = body.Object("response_format")) schema = SchemaOfFormat(*format);
  if (const Json* given = body.Find("json_schema")) {
    if (schema) body.Fail("json_schema", "cannot be used with response_format");
    schema = {apps::Dump(*given), false};
  }
  if (grammar.empty() && !schema) return;
  SetSchema(request, schema.value_or(Schema()));
  request.sampling.grammar = grammar;
}

}  // namespace

std::optional<Schema> SchemaOfFormat(Fields& format) {
  const std::string type = format.RequiredText("type");
  const Json* schema = nullptr;
  bool is_strict = format.Flag("strict").value_or(false);
  if (type != "text" && type != "json_object" && type != "json_schema") {
    format.Fail("type", "must be text, json_object or json_schema");
  }
  if (type != "text") schema = format.Find("schema");
  if (std::optional<Fields> named = type == "json_schema" ? format.Object("json_schema") : std::nullopt) {
    schema = named->Find("schema");
    is_strict = named->Flag("strict").value_or(is_strict);
    named->Allow({"name", "description"});
    named->Finish();
  }
  format.Finish();
  if (type == "text") return std::nullopt;
  return Schema{schema != nullptr && !schema->empty() ? apps::Dump(*schema) : R"({"type": "object"})", is_strict};
}

void SetSchema(Request& request, const Schema& schema) {
  request.sampling.grammar.clear();
  request.sampling.json_schema = schema.text;
  request.has_strict_schema = schema.is_strict;
}

void ReadSampling(const Backend& backend, Fields& body, Request& request) {
  const Sampling& usual = backend.options.sampling;
  const bool is_strict = backend.options.is_strict;
  Sampling& sampling = request.sampling = usual;
  for (const auto& [name, field, least, most] : kReals) {
    const auto value = static_cast<float>(body.Number(name).value_or(sampling.*field));
    sampling.*field = is_strict ? value : std::clamp(value, least, most);
  }
  for (const auto& [name, field] : kWholes)
    sampling.*field = static_cast<int32_t>(body.Integer(name, -kLargestInt, kLargestInt).value_or(sampling.*field));
  if (sampling.dry_base < 1) sampling.dry_base = usual.dry_base;
  if (body.Find("dry_sequence_breakers") != nullptr)
    sampling.dry_sequence_breakers = body.Texts("dry_sequence_breakers");
  if (body.Find("samplers") != nullptr) sampling.samplers = body.Texts("samplers");
  sampling.ignore_eos = body.Flag("ignore_eos").value_or(sampling.ignore_eos);
  sampling.loosens_schema = !is_strict;
  // As in llama.cpp, a seed has 32 bits, and -1 is a random one.
  if (const Json* seed = body.Find("seed")) {
    if (!seed->is_number_integer()) body.Fail("seed", "must be a whole number");
    sampling.seed = seed->get<uint32_t>();
  }
  for (const char* name : {"max_tokens", "max_completion_tokens", "max_output_tokens", "n_predict"}) {
    const int64_t asked = body.Integer(name, -1, kLargestInt).value_or(-1);
    if (asked >= 0) sampling.max_tokens = std::min<size_t>(asked, usual.max_tokens.value_or(asked));
  }
  ReadBiases(backend.model, body, sampling);
  ReadConstraint(body, request);
}

Json SettingsOf(const Sampling& sampling) {
  static const std::vector<std::string> usual_order = {"penalties", "dry",   "top_n_sigma", "top_k",      "typ_p",
                                                       "top_p",     "min_p", "xtc",         "temperature"};
  const int64_t most = sampling.max_tokens ? static_cast<int64_t>(*sampling.max_tokens) : -1;
  Json settings = {{"seed", sampling.seed.value_or(UINT32_MAX)},
                   {"max_tokens", most},
                   {"n_predict", most},
                   {"ignore_eos", sampling.ignore_eos},
                   {"grammar", sampling.grammar},
                   {"logit_bias", Json::array()},
                   {"dry_sequence_breakers", sampling.dry_sequence_breakers},
                   {"samplers", sampling.samplers.value_or(usual_order)}};
  for (const Real& real : kReals) settings[real.name] = sampling.*real.field;
  for (const auto& [name, field] : kWholes) settings[name] = sampling.*field;
  for (const auto& [token, bias] : sampling.logit_bias)
    settings["logit_bias"].push_back({{"bias", bias}, {"token", token}});
  return settings;
}

}  // namespace kvsift::server

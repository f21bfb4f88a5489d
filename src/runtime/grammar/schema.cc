#include "runtime/grammar/schema.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <regex>
#include <set>
#include <string_view>
#include <vector>

#include "base/arithmetic.h"
#include "base/json.h"
#include "base/strings.h"
#include "json-schema-to-grammar.h"
#include "kvsift/cancel.h"
#include "kvsift/error.h"

namespace kvsift {
namespace {

using Names = std::set<std::string_view>;

/// llama.cpp refuses a count from 2,000 on.
constexpr size_t kMaxRepeats = 1999;
/// A double holds every whole number up to here.
constexpr double kLargest = 999'999'999'999'999;
/// Looking through this many of an object's names costs as much as a small copy.
constexpr size_t kNamesPerCopy = 256;
constexpr std::string_view kFractions = "kvsift-fractions";
constexpr const char* kRoot = "kvsift-root";
/// llama.cpp's own dates allow the 31st of any month.
constexpr std::string_view kDate =
    "([1-9][0-9]{3}-((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|"
    "[1-9][0-9](0[48]|[2468][048]|[13579][26])-02-29)";
constexpr std::string_view kTime =
    "T([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9]([.][0-9]{1,6})?(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9])";

const Names kAnnotations = {"$schema",    "$id",      "$comment",    "$defs",        "definitions",
                            "title",      "strict",   "description", "default",      "examples",
                            "deprecated", "readOnly", "writeOnly",   "discriminator"};

const std::map<std::string_view, Names> kKeywordsOfType = {
    {"object", {"properties", "required", "additionalProperties"}},
    {"array", {"items", "prefixItems", "minItems", "maxItems"}},
    {"string", {"minLength", "maxLength", "format", "pattern"}},
    {"number", {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}}};

[[noreturn]] void Refuse(const std::string& fault) { throw InputError(Cat("the JSON schema ", fault, ".")); }

std::string Convert(const Json& schema) {
  try {
    return json_schema_to_grammar(common_json::parse(DumpJson(schema)), true);
  } catch (const std::invalid_argument& error) {
    Refuse(Cat("cannot be used (", LastLine(error.what()), ')'));
  }
}

Json Integers(int64_t low, int64_t high) { return {{"type", "integer"}, {"minimum", low}, {"maximum", high}}; }

/// The body of a grammar's only rule.
std::string IntegersBetween(int64_t low, int64_t high) {
  constexpr std::string_view kHead = "root ::= ";
  const std::string grammar = Convert(Integers(low, high));
  const size_t begin = grammar.find(kHead) + kHead.size();
  return grammar.substr(begin, grammar.find('\n', begin) - begin);
}

std::string FractionsBetween(int64_t low, int64_t high) {
  std::vector<std::string> signs;
  if (low < 0) signs.push_back("\"-\" " + IntegersBetween(std::max<int64_t>(-high, 0), -low - 1));
  if (high > 0) signs.push_back(IntegersBetween(std::max<int64_t>(low, 0), high - 1));
  return Cat("((", Join(signs, " | "), R"() "." [0-9]{0,5} [1-9]))");
}

class Restater {
 public:
  Restater(bool is_strict, SchemaMeter& meter) : is_strict_(is_strict), meter_(meter) {}

  std::string Run(const std::string& text) {
    try {
      Json root = Restate(ParseJson(text, kMaxSchemaDepth));
      // llama.cpp has no reference to the whole.
      if (refers_to_root_) {
        Json whole = root;
        whole.erase("$defs");
        root["$defs"][kRoot] = std::move(whole);
      }
      meter_.Add(root);
      return DumpJson(root);
    } catch (const JsonPastLimit& error) {
      Refuse(error.what());
    } catch (const Json::exception& error) {
      const std::string_view cause = error.what();
      Refuse(Cat("is not valid: ", cause.substr(cause.find("] ") + 2)));
    }
  }

 private:
  void Unenforced(const std::string& what) const {
    if (is_strict_) Refuse(Cat("has ", what, ", which is not supported"));
  }

  void Expect(const Json& schema, const Names& enforced, std::string_view beside = "") const {
    for (const auto& item : schema.items()) {
      const std::string& keyword = item.key();
      if (!kAnnotations.contains(keyword) && !enforced.contains(keyword) && !keyword.starts_with("x-"))
        Unenforced(Cat(Quote(keyword), beside.empty() ? "" : " beside ", beside));
    }
  }

  void RestateEach(Json& schema, const char* keyword) {
    if (!schema.contains(keyword) || !schema[keyword].is_structured()) return;
    for (Json& each : schema[keyword]) each = Restate(std::move(each));
  }

  Json Restate(Json schema) {
    CancelScope::Check();
    if (schema == true) return Json::object();
    if (!schema.is_object()) Refuse(Cat("has ", Quote(DumpJson(schema)), " where an object should be"));
    for (const char* keyword : {"$defs", "definitions"}) RestateEach(schema, keyword);
    for (const char* keyword : {"$ref", "anyOf", "oneOf", "allOf", "const", "enum"}) {
      if (schema.contains(keyword)) return Choice(std::move(schema), keyword);
    }
    Names enforced = {"type"};
    Json types = Json::array();
    for (const auto& [type, keywords] : kKeywordsOfType) {
      enforced.insert(keywords.begin(), keywords.end());
      if (std::ranges::any_of(keywords, [&](std::string_view each) { return schema.contains(each); }))
        types.push_back(type);
    }
    Expect(schema, enforced);
    if (schema.contains("type")) types = schema["type"].is_array() ? schema["type"] : Json::array({schema["type"]});
    if (std::set<std::string>(types.begin(), types.end()).size() < types.size()) Refuse("lists a type twice");
    if (types.empty()) return schema;
    schema["type"] = types.size() == 1 ? types[0] : types;
    const auto allows = [&](const char* type) { return std::ranges::count(types, Json(type)) > 0; };
    if (allows("object")) RestateObject(schema);
    if (allows("array")) RestateArray(schema);
    if (allows("string")) RestateString(schema);
    if (allows("integer") && schema.value("minimum", -kLargest) > schema.value("maximum", kLargest))
      Refuse("allows no value");
    if (allows("number")) RestateNumber(schema, types);
    return schema;
  }

  Json Choice(Json schema, const std::string& keyword) {
    const bool are_values = keyword == "const" || keyword == "enum";
    Expect(schema, are_values ? Names{keyword, "type", "enum"} : Names{keyword}, keyword);
    if (!are_values) RestateEach(schema, keyword.c_str());
    if (keyword == "$ref" && schema[keyword] == "#") {
      schema[keyword] = Cat("#/$defs/", kRoot);
      refers_to_root_ = true;
    }
    if (keyword == "allOf" && schema[keyword].size() > 1) {
      Unenforced("an allOf of several schemas");
    } else if (keyword == "allOf") {
      schema["anyOf"] = Json(schema[keyword]);
      schema.erase(keyword);
    }
    return schema;
  }

  void RestateObject(Json& schema) {
    RestateEach(schema, "properties");
    Json others = schema.value("additionalProperties", Json(true));
    if (others.is_object()) schema["additionalProperties"] = others = Restate(std::move(others));
    for (const std::string& name : schema.value("required", std::vector<std::string>())) {
      if (schema["properties"].contains(name)) continue;
      meter_.AddCopies(others, 1 + schema["properties"].size() / kNamesPerCopy);
      schema["properties"][name] = others == true ? Json::object() : others;
    }
  }

  static size_t Count(const Json& schema, const char* keyword, size_t otherwise) {
    if (!schema.contains(keyword)) return otherwise;
    if (schema[keyword].is_number_unsigned() && schema[keyword] <= kMaxRepeats) return schema[keyword].get<size_t>();
    Refuse(Cat("has a ", keyword, " that is not from 0 to ", kMaxRepeats));
  }

  void RequireCounts(Json& schema, const char* least, const char* most) const {
    if (!is_strict_ && schema.value(most, Json()).is_number() && schema[most] > kMaxRepeats) schema.erase(most);
    if (Count(schema, most, kMaxRepeats) < Count(schema, least, 0)) Refuse(Cat("has ", most, " below ", least));
  }

  /// llama.cpp takes a list of items or one schema for all, and never both.
  void RestateArray(Json& schema) {
    RequireCounts(schema, "minItems", "maxItems");
    if (schema.value("items", Json()).is_array()) return RestateEach(schema, "items");
    Json rest = schema.value("items", Json(true));
    if (rest != false) rest = Restate(std::move(rest));
    RestateEach(schema, "prefixItems");
    auto listed = schema.value("prefixItems", std::vector<Json>());
    schema.erase("prefixItems");
    if (listed.empty() && rest != false) {
      schema["items"] = std::move(rest);
      return;
    }
    const size_t least = Count(schema, "minItems", 0);
    if (rest == false && listed.size() < least) Refuse("allows no value");
    meter_.AddCopies(rest, SaturatingSub(least, listed.size()));
    listed.resize(std::clamp(listed.size(), least, Count(schema, "maxItems", kMaxRepeats)), rest);
    schema["items"] = std::move(listed);
  }

  void RestateString(Json& schema) const {
    RequireCounts(schema, "minLength", "maxLength");
    const std::string format = schema.value("format", "");
    const bool has_length = schema.contains("minLength") || schema.contains("maxLength");
    if (schema.contains("pattern")) {
      // What llama.cpp cannot convert becomes any string.
      if (has_length || !format.empty()) Unenforced("a pattern beside a length or a format");
      if (is_strict_ && Convert({{"pattern", schema["pattern"]}}).find("root ::= string") != std::string::npos)
        Unenforced("a pattern without ^ and $, or with more than plain groups, classes and counts");
    } else if (!format.empty()) {
      if (!Names{"date", "time", "date-time", "uuid"}.contains(format) || has_length)
        Unenforced(Cat("the format ", Quote(format), has_length ? " with a length" : ""));
      if (format.starts_with("date")) schema["pattern"] = Cat('^', kDate, format == "date" ? "" : kTime, '$');
    }
  }

  /// llama.cpp bounds only integers.
  void RestateNumber(Json& schema, Json types) const {
    const Names& bounds = kKeywordsOfType.at("number");
    if (std::ranges::none_of(bounds, [&](std::string_view each) { return schema.contains(each); })) return;
    const auto bound = [&](const char* keyword, double otherwise) {
      const double value = schema.value(keyword, otherwise);
      if (value != std::floor(value)) Unenforced(Cat("a fraction as ", keyword));
      const double outward = otherwise < 0 ? std::floor(value) : std::ceil(value);
      return static_cast<int64_t>(std::clamp(outward, -kLargest - 1, kLargest + 1));
    };
    const int64_t least = bound("minimum", -kLargest);
    const int64_t above = bound("exclusiveMinimum", -kLargest - 1);
    const int64_t most = bound("maximum", kLargest);
    const int64_t below = bound("exclusiveMaximum", kLargest + 1);
    Json choices = Json::array();
    if (const int64_t low = std::max(least, above + 1), high = std::min(most, below - 1); low <= high)
      choices.push_back(Integers(low, high));
    if (const int64_t low = std::max(least, above), high = std::min(most, below); low < high)
      choices.push_back({{"const", Cat(kFractions, ' ', low, ' ', high)}});
    types.erase(std::ranges::find(types, Json("number")));
    if (!types.empty()) {
      meter_.AddCopies(schema, 1);
      choices.push_back(schema);
      choices.back()["type"] = std::move(types);
    }
    if (choices.empty()) Refuse("allows no value");
    schema["anyOf"] = std::move(choices);
  }

  bool is_strict_;
  SchemaMeter& meter_;
  bool refers_to_root_ = false;
};

}  // namespace

std::string EnforceableSchema(const std::string& schema, bool is_loose, SchemaMeter& meter) {
  return Restater(!is_loose, meter).Run(schema);
}

std::string WithFractionRanges(std::string grammar) {
  if (grammar.find(kFractions) == std::string::npos) return grammar;
  static const std::regex kRange(Cat(R"("\\")", kFractions, R"re( (-?\d{1,16}) (-?\d{1,16})\\"")re"));
  std::string finished;
  std::smatch range;
  auto rest = grammar.cbegin();
  for (; std::regex_search(rest, grammar.cend(), range, kRange); rest = range.suffix().first)
    finished += range.prefix().str() + FractionsBetween(std::stoll(range[1]), std::stoll(range[2]));
  return finished.append(rest, grammar.cend());
}

std::string GrammarOfSchema(const std::string& schema, bool is_loose) {
  SchemaMeter meter;
  return WithFractionRanges(Convert(Json::parse(EnforceableSchema(schema, is_loose, meter))));
}

}  // namespace kvsift

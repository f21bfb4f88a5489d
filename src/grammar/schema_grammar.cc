#include "grammar/schema_grammar.h"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <map>
#include <set>

#include "base/json.h"
#include "base/strings.h"
#include "grammar/number_ranges.h"

namespace kvsift {
namespace {

constexpr size_t kMaxSchemaDepth = 64;
constexpr size_t kMaxRules = 16384;
/// llama.cpp refuses a count from 2,000 on.
constexpr size_t kMaxRepeats = 1999;
/// A double holds every whole number up to here.
constexpr double kLargest = 999'999'999'999'999;

constexpr std::string_view kCommonRules = R"(
ws ::= (" " | "\n" " "{0,16})?
hex ::= [0-9a-fA-F]
letter ::= [^"\\\x00-\x1F] | "\\" (["\\/bfnrt] | "u" ([0-9a-ce-fA-CE-F] hex | [dD] [0-7]) hex hex)
string ::= "\"" letter* "\""
integer ::= "-"? ("0" | [1-9] [0-9]{0,14})
number ::= integer ("." [0-9]{1,15})? ([eE] [-+]? [0-9]{1,2})?
member ::= string ":" ws any
any ::= string | number | "true" | "false" | "null" | "[" ws (any ("," ws any)* ws)? "]" | "{" ws (member ("," ws member)* ws)? "}"
date ::= [1-9] [0-9]{3} "-" (("0" [1-9] | "1" [0-2]) "-" ("0" [1-9] | "1" [0-9] | "2" [0-8]) | ("0" [13-9] | "1" [0-2]) "-" ("29" | "30") | ("0" [13578] | "1" [02]) "-31") | [1-9] [0-9] ("0" [48] | [2468] [048] | [13579] [26]) "-02-29"
clock ::= ([01] [0-9] | "2" [0-3]) ":" [0-5] [0-9]
time ::= clock ":" [0-5] [0-9] ("." [0-9]{1,6})? ("Z" | [-+] clock)
date-time ::= date "T" time
uuid ::= hex{8} "-" hex{4} "-" hex{4} "-" hex{4} "-" hex{12}
)";

using Names = std::set<std::string_view>;

const Names kAnnotations = {"$schema",    "$id",      "$comment",    "$defs",        "definitions",
                            "title",      "strict",   "description", "default",      "examples",
                            "deprecated", "readOnly", "writeOnly",   "discriminator"};

const std::map<std::string_view, Names> kKeywordsOfType = {
    {"object", {"properties", "required", "additionalProperties"}},
    {"array", {"items", "prefixItems", "minItems", "maxItems"}},
    {"string", {"minLength", "maxLength", "format"}},
    {"number", {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}}};

[[noreturn]] void Refuse(const std::string& fault) { throw InputError(Cat("the JSON schema ", fault, ".")); }

void RequireOnly(const Json& schema, const Names& honoured, std::string_view beside = "") {
  for (const auto& item : schema.items()) {
    const std::string& keyword = item.key();
    if (kAnnotations.contains(keyword) || honoured.contains(keyword) || keyword.starts_with("x-")) continue;
    Refuse(Cat("has ", Quote(keyword), beside.empty() ? "" : Cat(" beside ", beside), ", which is not supported"));
  }
}

std::string OneOf(const std::vector<std::string>& choices) {
  if (choices.empty()) Refuse("allows no value");
  return Cat('(', Join(choices, " | "), ')');
}

/// A count of repetitions, of which `written` stand apart.
struct Repeats {
  Repeats(const Json& schema, const char* least_name, const char* most_name)
      : least(Read(schema, least_name).value_or(0)), most(Read(schema, most_name)) {
    if (most && *most < least) Refuse(Cat("has ", most_name, " below ", least_name));
  }

  static std::optional<size_t> Read(const Json& schema, const char* name) {
    if (!schema.contains(name)) return std::nullopt;
    if (schema[name].is_number_unsigned() && schema[name] <= kMaxRepeats) return schema[name].get<size_t>();
    Refuse(Cat("has a ", name, " that is not from 0 to ", kMaxRepeats));
  }

  std::string Of(const std::string& item, size_t written = 0) const {
    if (most == written) return "";
    return Cat(item, '{', std::max(least, written) - written, ',', most ? Cat(*most - written) : "", '}');
  }

  size_t least;
  std::optional<size_t> most;
};

std::string Numbers(const Json& schema, bool is_whole) {
  const auto has = [&](std::string_view name) { return schema.contains(name); };
  if (std::ranges::none_of(kKeywordsOfType.at("number"), has)) return is_whole ? "integer" : "number";
  const auto bound = [&](const char* name, double none) {
    const double value = schema.value(name, none);
    if (!is_whole && value != std::floor(value)) Refuse(Cat("has a fraction as ", name, ", which is not supported"));
    return std::clamp(value, -kLargest - 1, kLargest + 1);
  };
  const double least = bound("minimum", -kLargest);
  const double above = bound("exclusiveMinimum", -kLargest - 1);
  const double most = bound("maximum", kLargest);
  const double below = bound("exclusiveMaximum", kLargest + 1);
  const auto low = static_cast<int64_t>(std::max(std::ceil(least), std::floor(above) + 1));
  const auto high = static_cast<int64_t>(std::min(std::floor(most), std::ceil(below) - 1));
  const auto floor = static_cast<int64_t>(std::max(least, above));
  const auto ceiling = static_cast<int64_t>(std::min(most, below));
  std::vector<std::string> choices;
  if (low <= high) choices.push_back(IntegersBetween(low, high));
  if (!is_whole && floor < ceiling) choices.push_back(FractionsBetween(floor, ceiling));
  return OneOf(choices);
}

std::string Strings(const Json& schema) {
  const Repeats length(schema, "minLength", "maxLength");
  if (!schema.contains("format")) return Cat(R"("\"" )", length.Of("letter"), R"( "\"")");
  const std::string format = schema["format"];
  if (!Names{"date", "time", "date-time", "uuid"}.contains(format) || length.least > 0 || length.most) {
    Refuse(
        Cat("has the format ", Quote(format), ". Only date, time, date-time and uuid are supported, with no length"));
  }
  return Cat(R"("\"" )", format, R"( "\"")");
}

}  // namespace

class SchemaGrammar::Converter {
 public:
  Converter(std::vector<std::string>& rules, const Json& root) : rules_(rules), root_(root) {}

  std::string Run() {
    const std::string name = Refer("#");
    // A list, since a chain of references may be longer than the stack is deep.
    while (!waiting_.empty()) {
      const std::string reference = waiting_.back();
      waiting_.pop_back();
      const Json::json_pointer pointer(reference.substr(1));
      if (!root_.contains(pointer)) Refuse(Cat("refers to ", Quote(reference), ", which it lacks"));
      const std::string body = Convert(root_.at(pointer));
      rules_[references_.at(reference)] = body;
    }
    return name;
  }

 private:
  std::string Rule(std::string body) {
    if (rules_.size() == kMaxRules) Refuse("is too large");
    rules_.push_back(std::move(body));
    return Cat('r', rules_.size() - 1);
  }

  std::string Refer(const std::string& reference) {
    if (!reference.starts_with('#')) Refuse(Cat("refers to ", Quote(reference), ", outside itself"));
    if (references_.try_emplace(reference, rules_.size()).second) {
      Rule("");
      waiting_.push_back(reference);
    }
    return Cat('r', references_.at(reference));
  }

  std::string Convert(const Json& schema) {
    if (schema == true) return "any";
    if (!schema.is_object()) Refuse(Cat("has ", Quote(DumpJson(schema)), " where an object should be"));
    if (schema.contains("$ref")) {
      RequireOnly(schema, {"$ref"}, "$ref");
      return Refer(schema["$ref"]);
    }
    for (const char* keyword : {"const", "enum", "anyOf", "oneOf", "allOf"}) {
      if (schema.contains(keyword)) return Rule(Choices(schema, keyword));
    }
    Names known = {"type"};
    std::vector<std::string> types;
    for (const auto& [type, keywords] : kKeywordsOfType) {
      known.insert(keywords.begin(), keywords.end());
      const auto has = [&](std::string_view keyword) { return schema.contains(keyword); };
      if (std::ranges::any_of(keywords, has)) types.emplace_back(type);
    }
    RequireOnly(schema, known);
    if (schema.contains("type")) types = schema["type"].is_array() ? schema["type"] : Json::array({schema["type"]});
    if (!schema.contains("type") && types.empty()) return "any";
    if (std::set(types.begin(), types.end()).size() < types.size()) Refuse("lists a type twice");
    for (std::string& type : types) type = OfType(schema, type);
    return Rule(OneOf(types));
  }

  std::string Choices(const Json& schema, std::string_view keyword) {
    const bool are_values = keyword == "const" || keyword == "enum";
    RequireOnly(schema, are_values ? Names{keyword, "type", "enum"} : Names{keyword}, keyword);
    const Json items = keyword == "const" ? Json::array({schema[keyword]}) : schema[keyword];
    if (!items.is_array()) Refuse(Cat("has an ", keyword, " that is not a list"));
    if (keyword == "allOf" && items.size() > 1) Refuse("has an allOf of several schemas, which is not supported");
    std::vector<std::string> choices;
    for (const Json& item : items) choices.push_back(are_values ? Literal(DumpJson(item)) : Convert(item));
    return OneOf(choices);
  }

  std::string OfType(const Json& schema, const std::string& type) {
    if (type == "object") return Objects(schema);
    if (type == "array") return Arrays(schema);
    if (type == "string") return Strings(schema);
    if (type == "integer" || type == "number") return Numbers(schema, type == "integer");
    if (type == "boolean") return R"(("true" | "false"))";
    if (type == "null") return R"("null")";
    Refuse(Cat("has the unknown type ", Quote(type)));
  }

  std::string Arrays(const Json& schema) {
    const Repeats count(schema, "minItems", "maxItems");
    std::vector<std::string> items;
    for (const Json& item : schema.value("prefixItems", Json::array())) {
      if (items.size() != count.most) items.push_back(Convert(item));
    }
    const size_t listed = items.size();
    const Json rest = schema.value("items", Json(true));
    const bool has_rest = rest != false && count.most != listed;
    if (!has_rest && listed < count.least) Refuse("allows no value");
    if (has_rest) {
      const std::string item = Convert(rest);
      if (listed == 0) items.push_back(item);
      items.back() += ' ' + count.Of(Rule(R"("," ws )" + item), items.size());
    }
    if (items.empty()) return R"("[]")";
    return Cat(R"("[" ws ()", Join(items, R"( "," ws )"), listed + count.least == 0 ? " ws)?" : " ws)", R"( "]")");
  }

  std::string Objects(const Json& schema) {
    const Json others = schema.value("additionalProperties", Json(true));
    const std::set<std::string> required = schema.value("required", std::set<std::string>());
    Json properties = schema.value("properties", Json::object());
    if (!properties.is_object()) Refuse("has properties that are not an object");
    for (const std::string& name : required) properties.emplace(name, Json(others));
    if (properties.empty()) {
      if (others == false || (schema.contains("properties") && !schema.contains("additionalProperties")))
        return R"("{}")";
      const std::string member = Rule(R"(string ":" ws )" + Convert(others));
      return Cat(R"("{" ws ()", member, R"( ("," ws )", member, R"()* ws)? "}")");
    }
    // From the last property back: what may follow a member, and what may stand where there has been none.
    std::string after = "ws";
    std::string from = R"("")";
    for (auto property = properties.rbegin(); property != properties.rend(); ++property) {
      const std::string member = Rule(Cat(Literal(DumpJson(property.key())), R"( ":" ws )", Convert(property.value())));
      const bool is_required = required.contains(property.key());
      from = Rule(Cat(member, ' ', after, is_required ? "" : Cat(" | ", from)));
      after = Rule(Cat(R"(("," ws )", member, is_required ? ") " : ")? ", after));
    }
    return Cat(R"("{" ws )", from, R"( "}")");
  }

  std::vector<std::string>& rules_;
  const Json& root_;
  std::map<std::string, size_t> references_;
  std::vector<std::string> waiting_;
};

std::string SchemaGrammar::Literal(std::string_view text) {
  std::string literal = "\"";
  for (const char letter : text) {
    if (letter == '"' || letter == '\\') literal += '\\';
    literal += letter == '\n' ? std::string_view("\\n") : std::string_view(&letter, 1);
  }
  return literal + '"';
}

std::string SchemaGrammar::Add(std::string_view schema) {
  try {
    return Converter(rules_, ParseJson(schema, kMaxSchemaDepth)).Run();
  } catch (const JsonPastLimit& error) {
    Refuse(error.what());
  } catch (const Json::exception& error) {
    const std::string_view cause = error.what();
    Refuse(Cat("is not valid: ", cause.substr(cause.find("] ") + 2)));
  }
}

std::string SchemaGrammar::Finish(const std::string& root) const {
  std::string grammar = Cat("root ::= ", root, kCommonRules);
  for (size_t i = 0; i < rules_.size(); ++i) grammar += Cat('r', i, " ::= ", rules_[i], '\n');
  return grammar;
}

}  // namespace kvsift

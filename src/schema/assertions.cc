#include "schema/assertions.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <set>

#include "base/strings.h"

namespace kvsift {
namespace {

constexpr std::string_view kDay =
    R"((\d{4}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|)"
    R"((\d\d(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)-02-29))";
constexpr std::string_view kClock = R"(([01]\d|2[0-3]):[0-5]\d:([0-5]\d|60)(\.\d+)?(z|[+-]([01]\d|2[0-3]):[0-5]\d))";
constexpr std::string_view kHost = R"([a-z\d]([a-z\d-]{0,61}[a-z\d])?(\.[a-z\d]([a-z\d-]{0,61}[a-z\d])?)*)";
constexpr std::string_view kIpv4 = R"(((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)(\.(?!$)|$)){4})";

/// Those that OpenAI's strict mode names. Any other format is only a hint, as JSON Schema has it.
const std::map<std::string, std::string> kFormatPatterns = {
    {"date", Cat(kDay)},
    {"time", Cat(kClock)},
    {"date-time", Cat(kDay, 't', kClock)},
    {"duration", R"(p(?!$)(\d+w|(\d+y)?(\d+m)?(\d+d)?(t(?!$)(\d+h)?(\d+m)?(\d+s)?)?))"},
    {"email", Cat(R"([^@\s]+@)", kHost)},
    {"hostname", Cat(kHost)},
    {"ipv4", Cat(kIpv4)},
    {"ipv6", Cat(R"((([\da-f]{1,4}:){7}[\da-f]{1,4}|([\da-f]{1,4}:){6})", kIpv4,
                 R"(|(?!(.*?[\da-f]+(:|$)){8})([\da-f]{1,4}(:[\da-f]{1,4})*)?::(([\da-f]{1,4}:)*([\da-f]{1,4}|)", kIpv4,
                 "))?)")},
    {"uuid", R"([\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12})"}};

bool IsWhole(const Json& value) {
  return value.is_number_integer() || (value.is_number() && std::trunc(value.get<double>()) == value.get<double>());
}

/// Equal for equal values: 1.0 is 1, and the order of members is of no account.
std::string Canonical(const Json& value) {
  if (value.is_number_float() && IsWhole(value) && std::abs(value.get<double>()) < 0x1p63)
    return std::to_string(value.get<int64_t>());
  if (!value.is_structured()) return DumpJson(value);
  std::vector<std::string> members;
  for (const auto& member : value.items()) members.push_back(DumpJson(member.key()) + Canonical(member.value()));
  std::ranges::sort(members);
  return (value.is_array() ? "[" : "{") + Join(members, ",") + '}';
}

bool IsOfType(const Json& value, const Json& type) {
  if (type.is_array()) return std::ranges::any_of(type, [&](const Json& each) { return IsOfType(value, each); });
  return type == "integer" ? IsWhole(value) : type == value.type_name();
}

bool IsMultiple(const Json& value, const Json& factor) {
  if (value.is_number_integer() && factor.is_number_unsigned() && factor != 0) {
    const auto bits = value.get<uint64_t>();
    return (value.is_number_unsigned() ? bits : -bits) % factor.get<uint64_t>() == 0;
  }
  // 0.3 is a multiple of 0.1, though their doubles are not.
  const double quotient = value.get<double>() / factor.get<double>();
  return std::abs(quotient - std::round(quotient)) <= 2 * DBL_EPSILON * std::abs(quotient);
}

bool MeetsAsNumber(const Json& schema, const std::string& keyword, const Json& value) {
  const Json& rule = schema[keyword];
  if (keyword == "multipleOf") return IsMultiple(value, rule);
  if (keyword == "minimum") return value >= rule;
  if (keyword == "maximum") return value <= rule;
  // In draft 4 these are flags.
  if (keyword == "exclusiveMinimum")
    return rule.is_boolean() ? rule == false || value > schema.at("minimum") : value > rule;
  if (keyword == "exclusiveMaximum")
    return rule.is_boolean() ? rule == false || value < schema.at("maximum") : value < rule;
  return true;
}

bool MeetsAsString(const Json& rule, const std::string& keyword, const std::string& text, Regexes& regexes) {
  const auto letters = [&] {
    return Json(std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; }));
  };
  if (keyword == "minLength") return letters() >= rule;
  if (keyword == "maxLength") return letters() <= rule;
  if (keyword == "pattern") return regexes.Finds(rule.get<std::string>(), text);
  const auto format = keyword == "format" ? kFormatPatterns.find(rule.get<std::string>()) : kFormatPatterns.end();
  return format == kFormatPatterns.end() || regexes.Finds("(?i)^" + format->second + '$', text);
}

bool HasAll(const Json& object, const Json& names) {
  return std::ranges::all_of(names, [&](const Json& name) { return object.contains(name.get<std::string>()); });
}

bool MeetsAsObject(const Json& rule, const std::string& keyword, const Json& object) {
  if (keyword == "minProperties") return Json(object.size()) >= rule;
  if (keyword == "maxProperties") return Json(object.size()) <= rule;
  if (keyword == "required") return HasAll(object, rule);
  if (keyword != "dependentRequired" && keyword != "dependencies") return true;
  for (const auto& each : rule.items()) {
    if (each.value().is_array() && object.contains(each.key()) && !HasAll(object, each.value())) return false;
  }
  return true;
}

bool MeetsAsArray(const Json& rule, const std::string& keyword, const Json& array) {
  if (keyword == "minItems") return Json(array.size()) >= rule;
  if (keyword == "maxItems") return Json(array.size()) <= rule;
  if (keyword != "uniqueItems" || rule != true) return true;
  std::set<std::string> seen;
  return std::ranges::all_of(array, [&](const Json& item) { return seen.insert(Canonical(item)).second; });
}

}  // namespace

bool MeetsAssertion(const Json& schema, const std::string& keyword, const Json& value, Regexes& regexes) {
  const Json& rule = schema[keyword];
  if (keyword == "type") return IsOfType(value, rule);
  if (keyword == "const") return Canonical(value) == Canonical(rule);
  if (keyword == "enum") return std::ranges::find(rule, Canonical(value), Canonical) != rule.end();
  if (value.is_number()) return MeetsAsNumber(schema, keyword, value);
  if (value.is_string()) return MeetsAsString(rule, keyword, value.get_ref<const std::string&>(), regexes);
  if (value.is_object()) return MeetsAsObject(rule, keyword, value);
  return !value.is_array() || MeetsAsArray(rule, keyword, value);
}

}  // namespace kvsift

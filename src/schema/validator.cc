// Validates by JSON Schema, drafts 4 to 2020-12. The schema is a client's, so the work is bounded and can be cancelled,
// which the libraries for this do not offer.
#include <chrono>
#include <set>

#include "base/strings.h"
#include "kvsift/cancel.h"
#include "kvsift/schema.h"
#include "schema/assertions.h"

namespace kvsift {
namespace {

constexpr size_t kMaxJsonDepth = 256;
constexpr size_t kMaxAppliedDepth = 512;
constexpr std::chrono::seconds kMaxValidating(10);

using Fault = std::optional<std::string>;

/// A value under one schema.
struct Instance {
  const Json& value;
  std::string path;
  size_t depth = 0;
  std::set<std::string> evaluated = {};  // Its members, by name or index, that a keyword has applied to.
};

class Validator {
 public:
  explicit Validator(const Json& root) : root_(root) {}

  /// `holder` is the keyword that has led to this schema.
  Fault Validate(const Json& schema, Instance& instance, const std::string& holder) {
    CancelScope::Check();
    if (instance.depth > kMaxAppliedDepth) throw InputError("the JSON schema refers to itself without end.");
    if (!schema.is_object()) return Unless(schema != false, instance, holder);
    for (const auto& item : schema.items()) {
      if (std::chrono::steady_clock::now() > deadline_)
        throw InputError(Cat("the JSON schema takes more than ", kMaxValidating.count(), " s to check."));
      const std::string& keyword = item.key();
      if (!MeetsAssertion(schema, keyword, instance.value, regexes_)) return Unless(false, instance, keyword);
      if (Fault fault = Combine(schema, keyword, instance)) return fault;
      if (Fault fault = instance.value.is_object() ? Descend(schema, keyword, instance) : Fault()) return fault;
      if (Fault fault = instance.value.is_array() ? Iterate(schema, keyword, instance) : Fault()) return fault;
    }
    const char* rest = instance.value.is_object() ? "unevaluatedProperties" : "unevaluatedItems";
    if (!instance.value.is_structured() || !schema.contains(rest)) return {};
    for (const auto& member : instance.value.items()) {
      if (instance.evaluated.contains(member.key())) continue;
      if (Fault fault = OnMember(schema[rest], instance, member.key(), member.value(), rest)) return fault;
    }
    return {};
  }

 private:
  static Fault Unless(bool holds, const Instance& instance, const std::string& keyword) {
    if (holds) return {};
    return Cat(instance.path.empty() ? "the value" : OneLine(instance.path), " breaks ", Quote(keyword));
  }

  Fault InPlace(const Json& schema, Instance& instance, const std::string& holder) {
    Instance same{instance.value, instance.path, instance.depth + 1};
    Fault fault = Validate(schema, same, holder);
    if (!fault) instance.evaluated.merge(same.evaluated);
    return fault;
  }

  Fault OnMember(const Json& schema, Instance& instance, const std::string& key, const Json& value,
                 const std::string& holder) {
    Instance member{value, instance.path + '/' + key, instance.depth + 1};
    Fault fault = Validate(schema, member, holder);
    if (!fault) instance.evaluated.insert(key);
    return fault;
  }

  const Json& Resolve(const std::string& reference) const {
    if (!reference.starts_with('#'))
      throw InputError(Cat("the JSON schema refers outside itself, to ", Quote(reference), "."));
    return root_.at(Json::json_pointer(reference.substr(1)));
  }

  /// The keywords that put the same value under further schemas.
  Fault Combine(const Json& schema, const std::string& keyword, Instance& instance) {
    const Json& rule = schema[keyword];
    if (keyword == "$ref") return InPlace(Resolve(rule.get<std::string>()), instance, keyword);
    if (keyword == "$dynamicRef" || keyword == "$recursiveRef")
      throw InputError(Cat("the JSON schema has ", Quote(keyword), ", which is not supported."));
    if (keyword == "not") return Unless(InPlace(rule, instance, keyword).has_value(), instance, keyword);
    if (keyword == "if") {
      const char* branch = InPlace(rule, instance, keyword) ? "else" : "then";
      return schema.contains(branch) ? InPlace(schema[branch], instance, branch) : Fault();
    }
    if (keyword != "allOf" && keyword != "anyOf" && keyword != "oneOf") return {};
    Fault first;
    size_t met = 0;
    for (const Json& each : rule) {
      const Fault fault = InPlace(each, instance, keyword);
      met += fault ? 0 : 1;
      if (!first) first = fault;
    }
    if (keyword == "allOf") return first;
    // Pydantic wraps every optional field in an anyOf, so the cause inside it is named too.
    if (met == 0 && first) return Cat(*first, " within ", Quote(keyword));
    return Unless(keyword == "anyOf" || met == 1, instance, keyword);
  }

  /// The schemas that `keyword` puts on the member of that name.
  std::vector<const Json*> SchemasOfMember(const Json& schema, const std::string& keyword, const std::string& name) {
    std::vector<const Json*> found;
    if (!schema.contains(keyword)) return found;
    const Json& rule = schema[keyword];
    if (keyword == "properties" && rule.contains(name)) found.push_back(&rule[name]);
    if (keyword == "patternProperties") {
      for (const auto& each : rule.items()) {
        if (regexes_.Finds(each.key(), name)) found.push_back(&each.value());
      }
    }
    if (keyword == "additionalProperties" && SchemasOfMember(schema, "properties", name).empty() &&
        SchemasOfMember(schema, "patternProperties", name).empty())
      found.push_back(&rule);
    return found;
  }

  Fault Descend(const Json& schema, const std::string& keyword, Instance& instance) {
    const Json& rule = schema[keyword];
    const bool depends = keyword == "dependentSchemas" || keyword == "dependencies";
    for (const auto& member : instance.value.items()) {
      const std::string& name = member.key();
      for (const Json* each : SchemasOfMember(schema, keyword, name)) {
        if (Fault fault = OnMember(*each, instance, name, member.value(), keyword)) return fault;
      }
      if (Fault fault = depends && rule.contains(name) ? InPlace(rule[name], instance, keyword) : Fault()) return fault;
      if (keyword != "propertyNames") continue;
      const Json text = name;
      if (Instance named{text, "", instance.depth + 1}; Validate(rule, named, keyword))
        return Unless(false, instance, keyword);
    }
    return {};
  }

  /// The schema that `keyword` puts on that item, or null.
  static const Json* SchemaOfItem(const Json& schema, const std::string& keyword, size_t index) {
    if (keyword != "prefixItems" && keyword != "items" && keyword != "additionalItems") return nullptr;
    const Json& rule = schema[keyword];
    if (rule.is_array()) return index < rule.size() ? &rule[index] : nullptr;
    const auto listed = schema.find(keyword == "items" ? "prefixItems" : "items");
    if (listed == schema.end() || !listed->is_array()) return keyword == "items" ? &rule : nullptr;
    return index < listed->size() ? nullptr : &rule;
  }

  Fault Iterate(const Json& schema, const std::string& keyword, Instance& instance) {
    size_t contained = 0;
    for (size_t index = 0; index < instance.value.size(); ++index) {
      const Json* rule = keyword == "contains" ? &schema[keyword] : SchemaOfItem(schema, keyword, index);
      if (rule == nullptr) continue;
      Fault fault = OnMember(*rule, instance, std::to_string(index), instance.value[index], keyword);
      if (fault && keyword != "contains") return fault;
      contained += fault ? 0 : 1;
    }
    if (keyword != "contains") return {};
    if (contained > schema.value("maxContains", contained)) return Unless(false, instance, "maxContains");
    return Unless(contained >= schema.value("minContains", size_t{1}), instance, keyword);
  }

  const Json& root_;
  Regexes regexes_;
  std::chrono::steady_clock::time_point deadline_ = std::chrono::steady_clock::now() + kMaxValidating;
};

}  // namespace

std::optional<std::string> SchemaFault(std::string_view schema, std::string_view value) {
  if (!Json::accept(value)) return "the text is not JSON";
  try {
    const Json root = ParseJson(schema, kMaxJsonDepth);
    const Json parsed = ParseJson(value, kMaxJsonDepth);
    Instance instance{parsed, ""};
    return Validator(root).Validate(root, instance, "false");
  } catch (const JsonPastLimit& error) {
    throw InputError(Cat("the JSON schema or its value ", error.what(), "."));
  } catch (const Json::exception& error) {
    throw InputError(Cat("the JSON schema is not valid: ", OneLine(error.what()), "."));
  }
}

}  // namespace kvsift

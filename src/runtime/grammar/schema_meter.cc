#include "runtime/grammar/schema_meter.h"

#include <algorithm>
#include <array>

#include "base/arithmetic.h"
#include "base/strings.h"
#include "kvsift/cancel.h"

namespace kvsift {
namespace {

constexpr size_t kMostMicroseconds = 1'500'000;
constexpr size_t kMicrosecondsPerNode = 10;
constexpr size_t kBytesPerMicrosecond = 16;
/// The converter refuses anything deeper by itself.
constexpr size_t kDeepestConverted = 256;
constexpr std::array kChoices = {"anyOf", "oneOf", "allOf"};

/// An empty list unless it is a list or an object.
const Json& PartsOf(const Json& schema, const char* keyword) {
  static const Json none = Json::array();
  const auto found = schema.find(keyword);
  return found != schema.end() && found->is_structured() ? *found : none;
}

}  // namespace

void SchemaMeter::Spend(size_t microseconds) {
  CancelScope::Check();
  spent_ += microseconds;
  if (spent_ <= kMostMicroseconds) return;
  throw InputError(
      "the JSON schemas are too complex for a grammar: they have too many parts, optional properties, or paths "
      "through $ref and anyOf.");
}

const Json* SchemaMeter::TargetOf(const Json& schema) {
  const auto reference = schema.find("$ref");
  if (reference == schema.end() || !reference->is_string()) return nullptr;
  const auto& address = reference->get_ref<const std::string&>();
  // Not a Json::json_pointer, since the converter unescapes nothing.
  const Json* target = root_;
  for (size_t slash = address.find('/', address.find('#')); slash != std::string::npos;) {
    const size_t begin = slash + 1;
    slash = address.find('/', begin);
    const std::string name = address.substr(begin, slash - begin);
    Spend(1 + (name.size() + target->size()) / (8 * kBytesPerMicrosecond));
    const size_t index = std::strtoull(name.c_str(), nullptr, 10);
    if (target->is_array() ? index >= target->size() : !target->contains(name)) return nullptr;
    target = target->is_array() ? &(*target)[index] : &target->at(name);
  }
  return target;
}

void SchemaMeter::FollowChoices(const Json& schema, size_t depth) {
  Spend(1 + PartsOf(schema, "enum").size() / kBytesPerMicrosecond);
  if (depth > kDeepestConverted) return;
  if (const Json* target = TargetOf(schema); target != nullptr && on_path_.insert(target).second) {
    FollowChoices(*target, depth + 1);
    on_path_.erase(target);
  }
  for (const char* keyword : kChoices) {
    for (const Json& choice : PartsOf(schema, keyword)) FollowChoices(choice, depth + 1);
  }
}

void SchemaMeter::VisitParts(const Json& schema, size_t name_length, size_t depth) {
  const Json& properties = PartsOf(schema, "properties");
  const std::set<Json> required(PartsOf(schema, "required").begin(), PartsOf(schema, "required").end());
  size_t optional = 0;
  size_t optional_bytes = 0;
  for (const auto& property : properties.items()) {
    Visit(property.value(), name_length + property.key().size(), depth + 1, false);
    if (required.contains(Json(property.key()))) continue;
    ++optional;
    optional_bytes += name_length + property.key().size();
  }
  // For each, it goes through all that may follow, and copies their names at every step.
  Spend(optional * (optional * optional / 2000 + optional / 4 + optional_bytes / 256));
  for (const char* keyword : {"additionalProperties", "items", "prefixItems"}) {
    const Json& parts = PartsOf(schema, keyword);
    if (parts.is_object()) {
      Visit(parts, name_length, depth + 1, false);
    } else {
      for (const Json& part : parts) Visit(part, name_length, depth + 1, false);
    }
  }
}

void SchemaMeter::Visit(const Json& schema, size_t name_length, size_t depth, bool inlines) {
  Spend(kMicrosecondsPerNode + name_length / kBytesPerMicrosecond + PartsOf(schema, "enum").size());
  if (depth > kDeepestConverted) return;
  if (const Json* target = TargetOf(schema)) {
    FollowChoices(schema, depth);
    if (converted_.insert(schema.at("$ref").get<std::string>()).second || inlines)
      Visit(*target, inlines ? name_length : 0, depth + 1, inlines);
  }
  for (const char* keyword : kChoices) {
    for (const Json& choice : PartsOf(schema, keyword))
      Visit(choice, name_length, depth + 1, inlines || std::string_view(keyword) == "allOf");
  }
  // It copies the schema for each of a list of types, and goes into it for each that has parts.
  const Json& types = PartsOf(schema, "type");
  if (!types.empty()) Spend(types.size() * DumpJson(schema).size() / kBytesPerMicrosecond);
  const size_t repeats = 1 + SaturatingSub(types.size(), std::set<Json>(types.begin(), types.end()).size());
  for (size_t repeat = 0; repeat < repeats; ++repeat) VisitParts(schema, name_length, depth);
}

void SchemaMeter::AddCopies(const Json& part, size_t copies) { Spend(copies * DumpJson(part).size()); }

void SchemaMeter::Add(const Json& schema) {
  root_ = &schema;
  converted_.clear();
  Spend(DumpJson(schema).size() / kBytesPerMicrosecond);
  Visit(schema, 0, 0, false);
}

}  // namespace kvsift

#include "server/fields.h"

#include <cmath>

#include "kvsift/cancel.h"
#include "kvsift/error.h"
#include "kvsift/text.h"

namespace kvsift::server {
namespace {

constexpr size_t kMaxDepth = 64;
constexpr size_t kLongestName = 80;

/// JavaScript writes one where it has cut a text within an emoji, and an agent then sends that with every turn.
std::optional<std::string> WithoutLoneSurrogates(std::string_view body) {
  constexpr size_t kEscape = 6;
  const auto is_half = [&](size_t at, std::string_view digits) {
    return at + kEscape <= body.size() && body.substr(at, 2) == "\\u" && (body[at + 2] == 'd' || body[at + 2] == 'D') &&
           digits.find(body[at + 3]) != std::string_view::npos;
  };
  std::optional<std::string> mended;
  for (size_t at = 0; (at = body.find('\\', at)) != std::string_view::npos; at += 2) {
    if (is_half(at, "89abAB") && is_half(at + kEscape, "cdefCDEF")) {
      at += kEscape;
    } else if (is_half(at, "89abcdefABCDEF")) {
      (mended ? *mended : mended.emplace(body)).replace(at, kEscape, "\\ufffd");
    }
  }
  return mended;
}

}  // namespace

Json ParseBody(const Call& call) {
  constexpr std::string_view kName = "the request's body";
  const std::optional<std::string> mended = WithoutLoneSurrogates(call.body);
  const std::string& body = mended ? *mended : call.body;
  RequireJson(body, kName, kMaxDepth);
  call.memory->HoldWorkOnJson(body);
  return Json::parse(body);
}

Token TokenOf(const Json& json, const std::string& name) {
  if (json.is_number_unsigned() && json <= kLargestInt) return json;
  throw InputError("'" + name + "' contains invalid tokens.");
}

Fields::Fields(const Json& object, Leniency& leniency, std::string path)
    : object_(&object), leniency_(&leniency), path_(std::move(path)) {
  CancelScope::Check();
  if (!object.is_object()) throw InputError((path_.empty() ? "the body" : "'" + path_ + "'") + " must be an object.");
}

void Fields::Fail(const std::string& name, const std::string& fault) const {
  throw InputError("'" + PathOf(name.substr(0, kLongestName)) + "' " + fault + ".");
}

const Json* Fields::Find(const std::string& name) {
  asked_.insert(name);
  const auto found = object_->find(name);
  return found == object_->end() || found->is_null() ? nullptr : &*found;
}

const Json& Fields::Required(const std::string& name) {
  const Json* value = Find(name);
  if (value == nullptr) Fail(name, "is required");
  return *value;
}

std::optional<std::string> Fields::Text(const std::string& name) {
  return Find(name) != nullptr ? std::optional(RequiredText(name)) : std::nullopt;
}

std::string Fields::RequiredText(const std::string& name) {
  const Json& value = Required(name);
  if (!value.is_string()) Fail(name, "must be a string");
  return value;
}

std::optional<std::string> Fields::Spelt(const std::string& name) {
  const Json* found = Find(name);
  if (found == nullptr) return std::nullopt;
  return found->is_string() ? found->get<std::string>() : apps::Dump(*found);
}

std::optional<bool> Fields::Flag(const std::string& name) {
  const Json* value = Find(name);
  if (value == nullptr) return std::nullopt;
  if (!value->is_boolean()) Fail(name, "must be true or false");
  return value->get<bool>();
}

std::optional<double> Fields::Number(const std::string& name) {
  const Json* value = Find(name);
  if (value == nullptr) return std::nullopt;
  if (!value->is_number() || std::abs(value->get<double>()) > 1e30) Fail(name, "must be a number below 1e30");
  return value->get<double>();
}

std::optional<int64_t> Fields::Integer(const std::string& name, int64_t least, int64_t most) {
  const std::optional<double> value = Number(name);
  if (!value) return std::nullopt;
  if (*value != std::floor(*value) || *value < static_cast<double>(least) || *value > static_cast<double>(most)) {
    Fail(name, "must be a whole number from " + std::to_string(least) + " to " + std::to_string(most));
  }
  return static_cast<int64_t>(*value);
}

std::optional<size_t> Fields::Count(const std::string& name) { return Integer(name, 0, kLargestInt); }

std::vector<std::string> Fields::Texts(const std::string& name) {
  const Json* value = Find(name);
  if (value == nullptr) return {};
  if (value->is_object() || !std::ranges::all_of(*value, &Json::is_string))
    Fail(name, "must be a string or a list of strings");
  return {value->begin(), value->end()};
}

std::optional<Fields> Fields::Object(const std::string& name) {
  const Json* value = Find(name);
  return value != nullptr ? std::optional(Fields(*value, *leniency_, PathOf(name))) : std::nullopt;
}

std::vector<Fields> Fields::Objects(const std::string& name) {
  std::vector<Fields> objects;
  const Json* list = Find(name);
  if (list == nullptr) return objects;
  if (!list->is_array()) Fail(name, "must be a list");
  for (const Json& item : *list)
    objects.emplace_back(item, *leniency_, PathOf(name) + '[' + std::to_string(objects.size()) + ']');
  return objects;
}

void Fields::Allow(std::initializer_list<const char*> names) { asked_.insert(names.begin(), names.end()); }

void Fields::AllowOnly(const std::string& name, const Json& neutral) {
  const Json* value = Find(name);
  if (value != nullptr && *value != neutral) Fail(name, "is not supported, except as " + apps::Dump(neutral));
}

void Fields::AllowNeutral(const std::string& name, const Json& neutral) {
  const Json* value = Find(name);
  if (value != nullptr && *value != neutral) Unknown(name);
}

void Fields::Unknown(const std::string& name) const {
  if (leniency_->is_strict()) Fail(name, "is not supported");
  std::string path = path_;
  std::erase_if(path, [](char letter) { return letter >= '0' && letter <= '9'; });
  leniency_->Ignore((path.empty() ? "" : path + '.') + name.substr(0, kLongestName));
}

void Fields::Finish() const {
  for (const auto& item : object_->items()) {
    if (!asked_.contains(item.key()) && !item.value().is_null()) Unknown(item.key());
  }
}

}  // namespace kvsift::server

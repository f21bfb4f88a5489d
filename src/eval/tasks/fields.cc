#include "eval/tasks/fields.h"

#include "base/strings.h"
#include "kvsift/error.h"

namespace kvsift {
namespace {

constexpr size_t kMaxReferenceBytes = 65536;

std::string AsText(const std::string& name, const Json& value) {
  if (!value.is_string()) throw InputError(Cat(Quote(name), " must be text, and is a JSON ", value.type_name()));
  if (value.get_ref<const std::string&>().find('\0') != std::string::npos)
    throw InputError(Cat(Quote(name), " holds a NUL character"));
  return value.get<std::string>();
}

}  // namespace

Fields::Fields(Json json) {
  if (!json.is_object()) throw InputError("it is not a JSON object");
  for (const auto& [name, value] : json.items()) {
    if (!value.is_null()) values_[Lowercase(name)] = std::move(value);
  }
}

const std::pair<const std::string, Json>* Fields::Find(Names names) const {
  for (const char* name : names) {
    if (values_.contains(name)) return &*values_.find(name);
  }
  return nullptr;
}

std::string Fields::Text(Names names, const std::string& fallback) const {
  const auto* field = Find(names);
  return field == nullptr ? fallback : AsText(field->first, field->second);
}

std::vector<std::string> Fields::Texts(Names names) const {
  const auto* field = Find(names);
  std::vector<std::string> texts;
  if (field == nullptr) return texts;
  for (const Json& item : field->second) {
    texts.push_back(item.is_number() ? item.dump()
                                     : AsText(field->first, field->second.is_object() ? field->second : item));
    if (texts.back().size() > kMaxReferenceBytes)
      throw InputError(Cat(Quote(field->first), " holds a text of over ", kMaxReferenceBytes, " bytes"));
  }
  return texts;
}

}  // namespace kvsift

#pragma once
#include <nlohmann/json.hpp>
#include <optional>
#include <string_view>

#include "kvsift/error.h"

namespace kvsift {

using Json = nlohmann::ordered_json;

/// `what()` follows the name of the text, as in "is nested too deeply".
class JsonPastLimit : public InputError {
 public:
  using InputError::InputError;
};

/// Throws Json::exception; or JsonPastLimit for values inside more than `depth` lists and objects, or for an object of
/// over 16,384 members.
Json ParseJson(std::string_view text, size_t depth);

template <typename T>
Json OrNull(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

/// One line. Bytes that are not UTF-8 are replaced.
std::string DumpJson(const Json& json);

}  // namespace kvsift

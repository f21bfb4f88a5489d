#pragma once
#include <nlohmann/json.hpp>
#include <string_view>

#include "kvsift/error.h"

namespace kvsift {

using Json = nlohmann::ordered_json;

class JsonTooDeep : public InputError {
 public:
  JsonTooDeep() : InputError("it is nested too deeply") {}
};

/// Throws Json::exception, or JsonTooDeep for values inside more than `depth` lists and objects.
Json ParseJson(std::string_view text, int depth);

/// One line. Bytes that are not UTF-8 are replaced.
std::string DumpJson(const Json& json);

}  // namespace kvsift

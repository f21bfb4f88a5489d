// The keywords of JSON Schema that hold no further schema.
#pragma once
#include "base/json.h"
#include "schema/regex.h"

namespace kvsift {

/// Whether `value` meets `schema[keyword]`. It meets any that is unknown, or is about another type.
bool MeetsAssertion(const Json& schema, const std::string& keyword, const Json& value, Regexes& regexes);

}  // namespace kvsift

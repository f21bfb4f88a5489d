#pragma once
#include <optional>
#include <string>
#include <string_view>

#include "kvsift/service.h"

namespace kvsift {

/// What makes a JSON text invalid under a JSON Schema, such as `/age breaks "multipleOf"`; none if it is valid. Throws
/// InputError for a schema that cannot be checked, or Cancelled.
std::optional<std::string> SchemaFault(std::string_view schema, std::string_view value);

/// A grammar enforces only some keywords. This throws Error if a finished reply to `request` breaks its strict schema,
/// or calls a strict tool wrongly.
void RequireValidReply(const Request& request, const Reply& reply);

}  // namespace kvsift

// llama.cpp's converter passes over what it cannot enforce. These restate a schema in terms that it does.
#pragma once
#include <cstddef>
#include <string>

#include "runtime/grammar/schema_meter.h"

namespace kvsift {

inline constexpr size_t kMaxSchemaDepth = 64;

/// For a reply's format. Throws InputError, which names a keyword that the grammar would not enforce, unless
/// `is_loose`: a tool is better offered with a loose grammar than not at all.
std::string EnforceableSchema(const std::string& schema, bool is_loose, SchemaMeter& meter);

/// Finishes a grammar that was made from such schemas, in which a constant stands for each range of fractions.
std::string WithFractionRanges(std::string grammar);

/// GBNF for a reply in this format. Throws InputError.
std::string GrammarOfSchema(const std::string& schema, bool is_loose = false);

}  // namespace kvsift

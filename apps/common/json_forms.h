// JSON that the command line and the server both write.
#pragma once
#include <map>
#include <nlohmann/json.hpp>
#include <string>

#include "kvsift/files.h"
#include "kvsift/session.h"

namespace kvsift::apps {

using Json = nlohmann::ordered_json;

/// One line. Bytes that are not UTF-8 are replaced.
std::string Dump(const Json& json);
/// Throws InputError, which starts with `name`, unless the text is JSON within `depth` lists and objects.
Json Parse(std::string_view text, std::string_view name, size_t depth);

template <typename T>
Json OrNull(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json ToJson(const CacheStats& stats);
Json ToJson(const Drafts& drafts);
Json ToJson(const std::vector<Source>& sources);
Json ToJson(const Timings& timings);

/// llama-server's names, and whether each sets reasoning apart from the content.
const std::map<std::string, bool>& ReasoningFormats();

/// One line that says where the model runs, if a GPU was asked for; else empty.
std::string DescribePath(const ModelInfo& info, const ModelOptions& options);

}  // namespace kvsift::apps

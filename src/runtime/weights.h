#pragma once
#include <map>
#include <string>
#include <string_view>

#include "kvsift/model.h"
#include "llama-cpp.h"

namespace kvsift {

/// Throws InputError, calling the file a `kind`, unless it opens and starts as a GGUF file does.
void RequireGguf(const std::string& path, std::string_view kind);

/// Throws InputError with the cause.
llama_model_ptr LoadWeights(const std::string& path, const ModelOptions& options, llama_model_params params,
                            llama_context_params context);

/// A metadata value, or "" if the key is missing.
std::string Metadata(const llama_model& model, const std::string& key);

/// Those whose keys start with `prefix`, by the rest of their keys.
std::map<std::string, std::string> MetadataUnder(const llama_model& model, const std::string& prefix);

/// What the file alone decides.
ModelInfo Describe(const llama_model& model);

/// What llama.cpp's own description of the model rules out, to follow "it has". Empty if nothing.
std::string_view KindObjection(const llama_model& model);

}  // namespace kvsift

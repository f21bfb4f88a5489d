#pragma once
#include <optional>
#include <string>

#include "llama.h"

namespace kvsift {

/// For a model with long RoPE, a setting that makes llama.cpp choose the factors as it would for a cache of `context`
/// tokens, where 0 is the model's own. It goes by the size of its cache, which for kvsift is one micro-batch.
std::optional<llama_model_kv_override> LongRopeChoice(const std::string& path, size_t context);

}  // namespace kvsift

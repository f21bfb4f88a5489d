#pragma once
#include <string>

#include "methods/signals.h"

namespace kvsift {

/// Reads a RestoreKV folder: a PEFT LoRA adapter, and restore_embeddings.safetensors. Throws InputError.
Restoration LoadRestoration(const std::string& folder, const ModelFacts& model);

}  // namespace kvsift

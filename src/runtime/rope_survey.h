#pragma once
#include <cstddef>
#include <optional>

#include "ggml.h"
#include "kernels/rotate.h"

namespace kvsift {

/// How the keys that `store` writes to the cache were rotated. Unset unless a plain RoPE is the last thing done to
/// them.
std::optional<Rope> RopeOfKeys(const ggml_tensor& store, size_t key_size);

}  // namespace kvsift

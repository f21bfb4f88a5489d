#pragma once
#include <array>

#include "ggml.h"
#include "kvsift/compression.h"

namespace kvsift {

inline ggml_type TypeOf(CacheType type) {
  return std::array{GGML_TYPE_F16, GGML_TYPE_F32, GGML_TYPE_Q8_0, GGML_TYPE_Q4_0}.at(static_cast<size_t>(type));
}

}  // namespace kvsift

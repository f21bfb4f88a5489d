#pragma once
#include <string>

#include "ggml-cpp.h"

namespace kvsift {

/// A GGUF file's metadata, without its tensors' data; null if it cannot be read. `tensors` gets their shapes.
inline gguf_context_ptr OpenGguf(const std::string& path, ggml_context** tensors = nullptr) {
  return gguf_context_ptr(gguf_init_from_file(path.c_str(), {.no_alloc = true, .ctx = tensors}));
}

}  // namespace kvsift

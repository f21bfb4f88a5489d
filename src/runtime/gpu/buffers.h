// Memory for a GPU's copies, and tensors within it.
#pragma once
#include <cstddef>

#include "ggml-cpp.h"

namespace kvsift {

inline std::byte* BaseOf(const ggml_backend_buffer_ptr& buffer) {
  return static_cast<std::byte*>(ggml_backend_buffer_get_base(buffer.get()));
}

/// Host memory that the device can copy from while the host goes on. Throws MemoryError.
ggml_backend_buffer_ptr PinnedBuffer(ggml_backend_dev_t device, size_t bytes);

/// Some of the bytes of a tensor or of a buffer, for ggml's copying functions.
ggml_tensor BytesIn(const ggml_tensor& tensor, size_t offset, size_t bytes);
ggml_tensor BytesIn(const ggml_backend_buffer_ptr& buffer, size_t offset, size_t bytes);

}  // namespace kvsift

#include "runtime/gpu/buffers.h"

#include "base/strings.h"
#include "kvsift/bytes.h"
#include "kvsift/error.h"

namespace kvsift {

ggml_backend_buffer_ptr PinnedBuffer(ggml_backend_dev_t device, size_t bytes) {
  ggml_backend_buffer_type_t pinned = ggml_backend_dev_host_buffer_type(device);
  ggml_backend_buffer_ptr buffer(
      ggml_backend_buft_alloc_buffer(pinned != nullptr ? pinned : ggml_backend_cpu_buffer_type(), bytes));
  if (!buffer) throw MemoryError(Cat("the host lacks ", FormatBytes(bytes), " for copies to the GPU."));
  return buffer;
}

ggml_tensor BytesIn(const ggml_tensor& tensor, size_t offset, size_t bytes) {
  return {.type = GGML_TYPE_I8,
          .buffer = tensor.buffer,
          .ne = {static_cast<int64_t>(bytes), 1, 1, 1},
          .nb = {1, bytes, bytes, bytes},
          .data = static_cast<std::byte*>(tensor.data) + offset};
}

ggml_tensor BytesIn(const ggml_backend_buffer_ptr& buffer, size_t offset, size_t bytes) {
  return BytesIn(ggml_tensor{.buffer = buffer.get(), .data = BaseOf(buffer)}, offset, bytes);
}

}  // namespace kvsift

#pragma once
#include <functional>

#include "ggml-backend.h"

namespace kvsift {

/// Stands between llama.cpp and the GPUs' backends, on its own thread and for as long as it lives. Elsewhere they
/// behave as ever.
///
/// Operations on a cache or a state in host memory then stay on the host, where ggml would copy their operands to a
/// GPU. And each graph for a GPU goes to a handler, which can run other nodes in its place without waiting for any.
class GpuTap {
 public:
  /// Its own calls reach the backend.
  using Handler = std::function<ggml_status(ggml_backend_t, ggml_cgraph&)>;

  /// Before the contexts are made that it is to tap.
  static void Install();

  explicit GpuTap(const Handler* handler = nullptr);
  GpuTap(const GpuTap&) = delete;
  GpuTap& operator=(const GpuTap&) = delete;
  ~GpuTap();

  const Handler* handler() const { return handler_; }

 private:
  const Handler* handler_;
  const GpuTap* outer_;
};

/// Queues these nodes, which are allocated. The backend fuses those of `origin` among them as it would there.
ggml_status QueueNodes(ggml_backend_t backend, const ggml_cgraph& origin, ggml_tensor** nodes, size_t count);

}  // namespace kvsift

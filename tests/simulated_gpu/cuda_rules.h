// What ggml's CUDA backend does at the pinned commit, for the operations in which it is stricter than the CPU's.
#pragma once
#include <vector>

#include "ggml.h"

namespace kvsift::simulated {

bool CudaSupports(const ggml_tensor& node, bool has_small_heads);

/// Why it would accept the node and then go wrong, or null.
const char* CudaMisreads(const ggml_tensor& node);

/// With padding, and with room after an attention's result for f16 copies of its keys and values.
size_t CudaBytes(const ggml_tensor& tensor);

/// Whether it would run the operation for weights that are on the host.
bool CudaOffloads(const ggml_tensor& node);

/// All that must stay the same for it to replay a graph.
std::vector<std::byte> CudaSignature(ggml_cgraph& graph);

}  // namespace kvsift::simulated

// A pass's work on the stores that lie on a GPU: whole caches, working sets, evicting heads and sliding windows.
#pragma once
#include "runtime/attention/attention_backend.h"
#include "runtime/gpu/gpu_attention.h"

namespace kvsift {

/// `added` is what llama.cpp would store.
void AppendResident(GpuWork& work, const AttentionSite& site, EntryPart part, const ggml_tensor& added);

/// In place of llama.cpp's `node`. Neighbours that are forks of one cache share a call.
void AttendResident(GpuWork& work, const AttentionSite& site, const ggml_tensor& node);

/// For a pass whose numbers were not finite. Its rows stay in memory that forks read, and a mask cannot hide a NaN.
void WipeNewest(LayerStore& layer, size_t tokens);

}  // namespace kvsift

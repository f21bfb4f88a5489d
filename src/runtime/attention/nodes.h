// How llama.cpp's nodes hold their rows.
#pragma once
#include "ggml.h"
#include "kernels/attend.h"

namespace kvsift {

/// A store's source is [all heads' channels, token].
inline Rows<const float> StoredRows(const ggml_tensor& source, size_t head_size) {
  return {static_cast<const float*>(source.data), source.nb[1] / sizeof(float), head_size};
}

/// Queries are [channel, token, head].
inline Rows<const float> QueryRows(const ggml_tensor& queries, const void* data) {
  return {static_cast<const float*>(data), queries.nb[1] / sizeof(float), queries.nb[2] / sizeof(float)};
}

/// The output is [channel, head, token].
inline Rows<float> OutputRows(const ggml_tensor& node, void* data) {
  return {static_cast<float*>(data), node.nb[2] / sizeof(float), node.nb[1] / sizeof(float)};
}

/// Sequences of equal length lie along the last dimension, one after another. 0 if they do not.
inline int64_t QueryTokens(const ggml_tensor& queries) {
  return queries.ne[3] == 1 || queries.nb[3] == queries.ne[1] * queries.nb[1] ? queries.ne[1] * queries.ne[3] : 0;
}

inline void Skip(ggml_tensor& node) { node.flags &= ~GGML_TENSOR_FLAG_COMPUTE; }

}  // namespace kvsift

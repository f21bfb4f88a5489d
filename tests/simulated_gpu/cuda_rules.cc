#include "cuda_rules.h"

#include <algorithm>
#include <array>
#include <span>

namespace kvsift::simulated {
namespace {

constexpr int64_t kPaddedChannels = 512;
constexpr int64_t kLeastOffloadedBatch = 32;

template <typename T>
bool IsOneOf(T value, std::initializer_list<T> values) {
  return std::ranges::count(values, value) > 0;
}

bool IsFloat(ggml_type type) { return IsOneOf(type, {GGML_TYPE_F32, GGML_TYPE_F16, GGML_TYPE_BF16}); }

bool IsCacheBlock(ggml_type type) {
  return IsOneOf(type, {GGML_TYPE_Q8_0, GGML_TYPE_Q4_0, GGML_TYPE_Q4_1, GGML_TYPE_Q5_0, GGML_TYPE_Q5_1});
}

bool SupportsAttention(const ggml_tensor& node, bool has_small_heads) {
  const ggml_tensor& keys = *node.src[1];
  const ggml_tensor& values = *node.src[2];
  const ggml_tensor* mask = node.src[3];
  if (!(IsFloat(keys.type) || IsCacheBlock(keys.type)) || !(IsFloat(values.type) || IsCacheBlock(values.type)))
    return false;
  if (has_small_heads && keys.ne[0] < 64) return true;
  const int64_t group = node.src[0]->ne[2] / keys.ne[2];
  const int64_t rows = node.src[5] != nullptr ? node.src[5]->ne[0] : keys.ne[1];
  const bool is_grouped = group >= 2 && mask != nullptr && mask->ne[2] == 1 && rows % 256 == 0;
  switch (keys.ne[0]) {
    case 192:
      return values.ne[0] == 128 && is_grouped && group % 8 == 0;
    case 320:
      return values.ne[0] == 256 && is_grouped && group % 32 == 0;
    case 512:
    case 576:
      return values.ne[0] == 512 && is_grouped;
    default:
      return values.ne[0] == keys.ne[0] && IsOneOf<int64_t>(keys.ne[0], {40, 64, 72, 80, 96, 112, 128, 256});
  }
}

bool SupportsCopy(const ggml_tensor& from, const ggml_tensor& to) {
  const auto converts = [](ggml_type a, ggml_type b) {
    return a == GGML_TYPE_F32 && (IsCacheBlock(b) || b == GGML_TYPE_I32);
  };
  return (IsFloat(from.type) && IsFloat(to.type)) || converts(from.type, to.type) || converts(to.type, from.type) ||
         (from.type == to.type &&
          (from.type == GGML_TYPE_I32 || (ggml_is_contiguous(&from) && ggml_is_contiguous(&to))));
}

}  // namespace

bool CudaSupports(const ggml_tensor& node, bool has_small_heads) {
  const ggml_tensor* a = node.src[0];
  const ggml_tensor* b = node.src[1];
  switch (node.op) {
    case GGML_OP_CUSTOM:
    case GGML_OP_MAP_CUSTOM1:
    case GGML_OP_MAP_CUSTOM2:
    case GGML_OP_MAP_CUSTOM3:
      return false;
    case GGML_OP_FLASH_ATTN_EXT:
      return SupportsAttention(node, has_small_heads);
    case GGML_OP_CPY:
      return SupportsCopy(*a, *b);
    case GGML_OP_MUL_MAT:
    case GGML_OP_MUL_MAT_ID:
      return a->nb[0] == ggml_element_size(a) && b->nb[0] == ggml_element_size(b) &&
             (b->type != GGML_TYPE_F16 || a->type == GGML_TYPE_F16);
    case GGML_OP_SET_ROWS:
      return ((IsFloat(node.type) || IsCacheBlock(node.type)) && IsOneOf(a->type, {GGML_TYPE_F32, GGML_TYPE_BF16})) ||
             (node.type == GGML_TYPE_F16 && a->type == GGML_TYPE_F16);
    case GGML_OP_REPEAT:
      return IsOneOf(a->type, {GGML_TYPE_F32, GGML_TYPE_F16});
    case GGML_OP_SCALE:
    case GGML_OP_SUM_ROWS:
      return a->type != GGML_TYPE_F16 && ggml_is_contiguous_rows(a);
    case GGML_OP_CLAMP:
    case GGML_OP_NORM:
    case GGML_OP_RMS_NORM:
      return ggml_is_contiguous_rows(a);
    case GGML_OP_ROPE:
      return ggml_is_contiguous_2(a);
    case GGML_OP_UNARY:
    case GGML_OP_ADD:
    case GGML_OP_SUB:
    case GGML_OP_MUL:
      return IsFloat(a->type);
    default:
      return true;
  }
}

const char* CudaMisreads(const ggml_tensor& node) {
  if (node.op == GGML_OP_POOL_2D || node.op == GGML_OP_TOP_K || node.op == GGML_OP_ARGSORT)
    return ggml_is_contiguous(node.src[0]) ? nullptr : "this operation ignores its operand's strides";
  const ggml_tensor* mask = node.op == GGML_OP_FLASH_ATTN_EXT ? node.src[3] : nullptr;
  if (mask == nullptr) return nullptr;
  if (mask->ne[3] != node.src[0]->ne[3]) return "attention needs a mask for each sequence";
  if (node.src[5] == nullptr && mask->ne[0] != node.src[1]->ne[1]) return "attention needs a mask as long as its keys";
  return nullptr;
}

size_t CudaBytes(const ggml_tensor& tensor) {
  size_t bytes = ggml_nbytes(&tensor);
  if (ggml_is_quantized(tensor.type) && tensor.ne[0] % kPaddedChannels != 0)
    bytes += ggml_row_size(tensor.type, kPaddedChannels - tensor.ne[0] % kPaddedChannels);
  if (tensor.op != GGML_OP_FLASH_ATTN_EXT) return bytes;
  for (const ggml_tensor* rows : {tensor.src[1], tensor.src[2]}) {
    const bool is_converted = rows->type == GGML_TYPE_F32 || (rows->type != GGML_TYPE_F16 && tensor.src[0]->ne[1] > 1);
    bytes += is_converted ? ggml_nelements(rows) * sizeof(ggml_fp16_t) : 0;
  }
  return bytes;
}

bool CudaOffloads(const ggml_tensor& node) {
  if (node.op == GGML_OP_GET_ROWS) return false;
  if (node.op == GGML_OP_MUL_MAT) return node.ne[1] >= kLeastOffloadedBatch;
  return (IsOneOf(node.op, {GGML_OP_MUL_MAT_ID, GGML_OP_ROPE}) ? node.ne[2] : ggml_nrows(&node)) >=
         kLeastOffloadedBatch;
}

std::vector<std::byte> CudaSignature(ggml_cgraph& graph) {
  std::vector<std::byte> signature;
  const auto add = [&](const auto& value) {
    const auto bytes = std::as_bytes(std::span(&value, 1));
    signature.insert(signature.end(), bytes.begin(), bytes.end());
  };
  for (const ggml_tensor* node : std::span(ggml_graph_nodes(&graph), ggml_graph_n_nodes(&graph))) {
    add(*node);
    for (const ggml_tensor* source : node->src) {
      if (source == nullptr) continue;
      add(source->data);
      add(source->ne);
      add(source->nb);
    }
  }
  return signature;
}

}  // namespace kvsift::simulated

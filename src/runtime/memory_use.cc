#include "runtime/memory_use.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "base/strings.h"
#include "ggml-backend.h"

namespace kvsift {
namespace {

enum class Memory : uint8_t { kEntries, kState };

struct Understood {
  ggml_op operation;
  size_t operand;
  Memory memory;
  MemoryUse use;
};

constexpr std::array<Understood, 8> kUnderstood = {{
    {GGML_OP_SET_ROWS, 2, Memory::kEntries, MemoryUse::kStoreEntries},
    {GGML_OP_CPY, 0, Memory::kEntries, MemoryUse::kRoundEntries},
    {GGML_OP_FLASH_ATTN_EXT, 1, Memory::kEntries, MemoryUse::kAttend},
    {GGML_OP_FLASH_ATTN_EXT, 2, Memory::kEntries, MemoryUse::kAttend},
    {GGML_OP_FILL, 0, Memory::kState, MemoryUse::kClearState},
    {GGML_OP_GET_ROWS, 0, Memory::kState, MemoryUse::kReadState},
    {GGML_OP_SSM_SCAN, 0, Memory::kState, MemoryUse::kReadState},
    {GGML_OP_CPY, 1, Memory::kState, MemoryUse::kWriteState},
}};

/// Models rename their states, so all else is taken for one until the survey has seen how it is used.
Memory KindOf(std::string_view name) {
  return name.starts_with("cache_k_l") || name.starts_with("cache_v_l") ? Memory::kEntries : Memory::kState;
}

/// A cast is a copy into itself.
bool IsCast(const ggml_tensor& node) { return node.op == GGML_OP_CPY && node.src[1] == &node; }

}  // namespace

bool IsView(const ggml_tensor& node) {
  return node.op == GGML_OP_VIEW || node.op == GGML_OP_RESHAPE || node.op == GGML_OP_PERMUTE ||
         node.op == GGML_OP_TRANSPOSE;
}

ggml_tensor* MemoryBehind(const ggml_tensor& operand) {
  ggml_tensor* base = operand.view_src != nullptr ? operand.view_src : const_cast<ggml_tensor*>(&operand);
  if (IsCast(*base)) return MemoryBehind(*base->src[0]);
  if (base->op != GGML_OP_NONE || base->buffer == nullptr) return nullptr;
  if (ggml_backend_buffer_get_usage(base->buffer) != GGML_BACKEND_BUFFER_USAGE_ANY) return nullptr;
  // llama.cpp does not mark an adapter's matrices as weights.
  const std::string_view name = base->name;
  return name.ends_with(".lora_a") || name.ends_with(".lora_b") ? nullptr : base;
}

MemoryAccess MemoryUseOf(const ggml_tensor& node) {
  MemoryAccess access;
  for (size_t operand = 0; operand < GGML_MAX_SRC && !IsView(node); ++operand) {
    const ggml_tensor* source = node.src[operand];
    ggml_tensor* memory = source == nullptr || source == &node ? nullptr : MemoryBehind(*source);
    if (memory == nullptr) continue;
    const auto* known = std::ranges::find_if(kUnderstood, [&](const Understood& each) {
      return each.operation == node.op && each.operand == operand && each.memory == KindOf(memory->name);
    });
    if (known == kUnderstood.end() || (known->use == MemoryUse::kRoundEntries && !IsCast(node)))
      return {MemoryUse::kUnknown, memory};
    access = {known->use, memory};
  }
  return access;
}

ggml_tensor& RowsRead(const ggml_tensor& node) { return *node.src[node.op == GGML_OP_SSM_SCAN ? 6 : 1]; }

std::string DescribeUnknownUse(const ggml_tensor& node) {
  const std::string_view name = MemoryUseOf(node).memory->name;
  const bool is_indexer = node.op == GGML_OP_LIGHTNING_INDEXER || name.starts_with("cache_idx_");
  return Cat(is_indexer ? "a sparse-attention indexer" : "an unknown use of a cache or a state", " (the operation ",
             ggml_op_desc(&node), " on ", Quote(name), ')');
}

}  // namespace kvsift

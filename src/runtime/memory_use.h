// The list of what kvsift understands a graph to do with llama.cpp's caches and recurrent states.
#pragma once
#include <cstdint>
#include <string>

#include "ggml.h"

namespace kvsift {

enum class MemoryUse : uint8_t {
  kNone,
  kStoreEntries,
  kRoundEntries,  // To f16, for an attention.
  kAttend,
  kClearState,
  kReadState,  // The rows that an operand lists.
  kWriteState,
  kUnknown,
};

constexpr bool IsOfState(MemoryUse use) {
  return use == MemoryUse::kClearState || use == MemoryUse::kReadState || use == MemoryUse::kWriteState;
}

struct MemoryAccess {
  MemoryUse use = MemoryUse::kNone;
  ggml_tensor* memory = nullptr;
};

bool IsView(const ggml_tensor& node);

/// The tensor of llama.cpp's memory that `operand` is a view or a rounded copy of, or null. Memory is whatever outlives
/// a pass and is not a weight, so a new kind is noticed under any name.
ggml_tensor* MemoryBehind(const ggml_tensor& operand);

MemoryAccess MemoryUseOf(const ggml_tensor& node);

/// For kReadState.
ggml_tensor& RowsRead(const ggml_tensor& node);

/// For kUnknown, to follow "it has".
std::string DescribeUnknownUse(const ggml_tensor& node);

}  // namespace kvsift

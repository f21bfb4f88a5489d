#pragma once
#include <cstddef>
#include <span>

#include "kernels/page_layout.h"

namespace kvsift {

/// For f16 and f32.
void EncodeFloats(std::span<const float> from, CacheType type, std::byte* to);
void DecodeFloats(const std::byte* from, CacheType type, std::span<float> to);

/// Keys and values come and go in the model's own channels, whatever the page's type.
void WriteKey(const PagedHead& head, size_t slot, const float* key);
void WriteValue(const PagedHead& head, size_t slot, const float* value);
void ReadKey(const PagedHead& head, size_t slot, float* key);
void ReadValue(const PagedHead& head, size_t slot, float* value);

}  // namespace kvsift

#pragma once
#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/page_layout.h"

namespace kvsift {

void EncodeFloats(std::span<const float> from, CacheType type, std::byte* to);
void DecodeFloats(const std::byte* from, CacheType type, std::span<float> to);

void WriteKey(const PagedHead& head, size_t slot, const float* key);
void WriteValue(const PagedHead& head, size_t slot, const float* value);
void ReadKey(const PagedHead& head, size_t slot, float* key);
void ReadValue(const PagedHead& head, size_t slot, float* value);

/// Writes the L2 norm of each of the head's keys.
void KeyNorms(const PagedHead& head, std::span<float> norms);

/// Writes each key's dot product with `direction`.
void ProjectKeys(const PagedHead& head, const float* direction, std::span<float> products);

/// Copies entry `kept[i]` of `head` to slot i of `to`, bit for bit, for each i from `first`. `kept` ascends, so the two
/// may be one head.
void GatherEntries(const PagedHead& head, std::span<const uint32_t> kept, size_t first, const PagedHead& to);

}  // namespace kvsift

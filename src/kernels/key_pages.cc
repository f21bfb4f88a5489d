#include "kernels/key_pages.h"

#include <algorithm>

#include "hwy/aligned_allocator.h"
#include "kernels/entries.h"
#include "kernels/rotate.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/key_pages.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.

#include "hwy/highway.h"
#include "kernels/quantize-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvsift::HWY_NAMESPACE {
namespace {

template <CacheType kType>
void DequantizeKeysAs(const PageSection& section, const std::byte* page, float* keys) {
  const size_t size = HadamardSize(section.channels);
  const Vector norm = hn::Set(Floats(), 1 / std::sqrt(static_cast<float>(size)));
  const auto* scales = reinterpret_cast<const hwy::float16_t*>(page + section.offset);
  for (size_t block = 0; block < section.blocks(); ++block) {
    const std::byte* codes = page + section.elements_offset() + block * BlockBytes(kType) * kPageEntries;
    float* to = keys + block * kBlockChannels * kPageEntries;
    for (size_t entry = 0; entry < kPageEntries; entry += kLanes) {
      const Vector scale = hn::Mul(LoadFloats(scales + block * kPageEntries + entry), norm);
      // The rotation's steps inside a block stay in the registers.
      Vector rows[kBlockChannels];
#pragma GCC unroll 16
      for (size_t c = 0; c < kHalfBlock; ++c) {
        const CodePair pair = LoadCodePair<kType>(codes + c * kPageEntries + entry, kPageEntries);
        rows[c] = pair.low;
        rows[c + kHalfBlock] = pair.high;
      }
#pragma GCC unroll 5
      for (size_t step = 0; step < 5; ++step) {
#pragma GCC unroll 32
        for (size_t c = 0; c < kBlockChannels; ++c) {
          const size_t other = c ^ (size_t{1} << step);
          if (other < c) continue;
          const Vector difference = hn::Sub(rows[c], rows[other]);
          rows[c] = hn::Add(rows[c], rows[other]);
          rows[other] = difference;
        }
      }
#pragma GCC unroll 32
      for (size_t c = 0; c < kBlockChannels; ++c) StoreFloats(hn::Mul(rows[c], scale), to + c * kPageEntries + entry);
    }
  }
  Butterflies(keys, section.channels * kPageEntries, kBlockChannels * kPageEntries, size * kPageEntries);
}

void DequantizeKeys(const PageSection& section, const std::byte* page, float* keys) {
  (section.type == CacheType::kQ8 ? DequantizeKeysAs<CacheType::kQ8> : DequantizeKeysAs<CacheType::kQ4>)(section, page,
                                                                                                         keys);
}

/// With no `direction`, each key's length; else its dot product with that.
void ReduceKeys(const PagedHead& head, const float* direction, std::span<float> results) {
  hwy::AlignedVector<float> keys(UnpackedFloats(head.layout));
  for (size_t slot = 0; slot < head.size; slot += kLanes) {
    if (slot % kPageEntries == 0) UnpackKeys(head, slot, keys.data());
    Vector sum = hn::Zero(Floats());
    for (size_t c = 0; c < head.layout.key_size; ++c) {
      const Vector channel = LoadFloats(&keys[c * kPageEntries + slot % kPageEntries]);
      sum = hn::MulAdd(channel, direction == nullptr ? channel : hn::Set(Floats(), direction[c]), sum);
    }
    hn::StoreN(direction == nullptr ? hn::Sqrt(sum) : sum, Floats(), &results[slot], head.size - slot);
  }
}

}  // namespace
}  // namespace kvsift::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvsift {

HWY_EXPORT(DequantizeKeys);
HWY_EXPORT(ReduceKeys);

bool HasMovedKeys(const PagedHead& head, size_t first_slot) {
  if (!head.layout.has_moves) return false;
  const std::span moves(&head.move(first_slot), std::min(kPageEntries, head.size - first_slot));
  return std::ranges::any_of(moves, [](int32_t move) { return move != 0; });
}

void UnpackKeys(const PagedHead& head, size_t first_slot, float* keys) {
  const PageSection section = head.layout.keys();
  if (IsQuantized(section.type)) {
    HWY_DYNAMIC_DISPATCH(DequantizeKeys)(section, head.page(first_slot), keys);
  } else {
    DecodeFloats(head.page(first_slot) + section.offset, section.type, {keys, UnpackedFloats(head.layout)});
  }
  if (HasMovedKeys(head, first_slot)) {
    RotateKeys(*head.rope, PageMoves(&head.move(first_slot), kPageEntries), CacheType::kF32,
               reinterpret_cast<std::byte*>(keys));
  }
}

void KeyNorms(const PagedHead& head, std::span<float> norms) { HWY_DYNAMIC_DISPATCH(ReduceKeys)(head, nullptr, norms); }

void ProjectKeys(const PagedHead& head, const float* direction, std::span<float> products) {
  HWY_DYNAMIC_DISPATCH(ReduceKeys)(head, direction, products);
}

}  // namespace kvsift
#endif

#include "kernels/entries.h"

#include <algorithm>
#include <cstring>

#include "kernels/rotate.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/entries.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.

#include "hwy/highway.h"
#include "kernels/quantize-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvsift::HWY_NAMESPACE {
namespace {

void ToHalves(const float* from, size_t count, hwy::float16_t* to) {
  for (size_t i = 0; i < count; i += kLanes) {
    hn::StoreN(hn::DemoteTo(Halves(), hn::LoadN(Floats(), from + i, count - i)), Halves(), to + i, count - i);
  }
}

void FromHalves(const hwy::float16_t* from, size_t count, float* to) {
  for (size_t i = 0; i < count; i += kLanes) {
    hn::StoreN(FloatsOf(hn::LoadN(Halves(), from + i, count - i)), Floats(), to + i, count - i);
  }
}

/// `scales` is the entry's in the first block.
template <CacheType kType>
void QuantizeAs(std::span<const float> from, size_t channels, hwy::float16_t* scales, std::byte* codes) {
  HWY_ALIGN float row[kMaxHeadSize];
  std::fill(std::ranges::copy(from, row).out, row + channels, 0.0F);
  Hadamard(row, channels);
  for (size_t block = 0; block < channels / kBlockChannels; ++block) {
    const float scale = QuantizeBlock<kType>(row + block * kBlockChannels, codes + block * BlockBytes(kType));
    hn::StoreN(hn::DemoteTo(Halves(), hn::Set(Floats(), scale)), Halves(), scales + block * kPageEntries, 1);
  }
}

template <CacheType kType>
void DequantizeAs(const hwy::float16_t* scales, const std::byte* codes, size_t channels, std::span<float> to) {
  HWY_ALIGN float row[kMaxHeadSize];
  for (size_t block = 0; block < channels / kBlockChannels; ++block) {
    const Vector scale = FloatsOf(hn::Set(Halves(), scales[block * kPageEntries]));
    for (size_t c = 0; c < kHalfBlock; c += kLanes) {
      const CodePair pair = LoadCodePair<kType>(codes + block * BlockBytes(kType) + c, 1);
      StoreFloats(hn::Mul(pair.low, scale), row + block * kBlockChannels + c);
      StoreFloats(hn::Mul(pair.high, scale), row + block * kBlockChannels + kHalfBlock + c);
    }
  }
  Hadamard(row, channels);
  std::copy_n(row, to.size(), to.data());
}

void Quantize(std::span<const float> from, const PageSection& section, hwy::float16_t* scales, std::byte* codes) {
  const auto quantize = section.type == CacheType::kQ8 ? QuantizeAs<CacheType::kQ8> : QuantizeAs<CacheType::kQ4>;
  quantize(from, section.channels, scales, codes);
}

void Dequantize(const PageSection& section, const hwy::float16_t* scales, const std::byte* codes, std::span<float> to) {
  const auto dequantize = section.type == CacheType::kQ8 ? DequantizeAs<CacheType::kQ8> : DequantizeAs<CacheType::kQ4>;
  dequantize(scales, codes, section.channels, to);
}

}  // namespace
}  // namespace kvsift::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvsift {
namespace {

HWY_EXPORT(ToHalves);
HWY_EXPORT(FromHalves);
HWY_EXPORT(Quantize);
HWY_EXPORT(Dequantize);

template <size_t kBytes>
void CopyStrided(const std::byte* from, size_t from_stride, std::byte* to, size_t to_stride, size_t count) {
  for (size_t i = 0; i < count; ++i) std::memcpy(to + i * to_stride * kBytes, from + i * from_stride * kBytes, kBytes);
}

void CopyKey(const PageSection& keys, const std::byte* from, size_t from_stride, std::byte* to, size_t to_stride) {
  if (IsQuantized(keys.type)) {
    CopyStrided<1>(from, from_stride, to, to_stride, keys.elements());
  } else if (keys.type == CacheType::kF16) {
    CopyStrided<2>(from, from_stride, to, to_stride, keys.elements());
  } else {
    CopyStrided<4>(from, from_stride, to, to_stride, keys.elements());
  }
}

hwy::float16_t* ScalesOf(const PagedHead& head, const PageSection& section, size_t slot) {
  return reinterpret_cast<hwy::float16_t*>(head.page(slot) + section.offset) + slot % kPageEntries;
}

std::byte* KeyOf(const PagedHead& head, const PageSection& keys, size_t slot) {
  return head.page(slot) + keys.elements_offset() + slot % kPageEntries * ElementBytes(keys.type);
}

std::byte* ValueOf(const PagedHead& head, const PageSection& values, size_t slot) {
  return head.page(slot) + values.elements_offset() + slot % kPageEntries * values.entry_bytes();
}

void Encode(std::span<const float> from, const PageSection& section, hwy::float16_t* scales, std::byte* elements) {
  if (IsQuantized(section.type)) {
    HWY_DYNAMIC_DISPATCH(Quantize)(from, section, scales, elements);
  } else {
    EncodeFloats(from, section.type, elements);
    std::fill(elements + from.size() * ElementBytes(section.type), elements + section.entry_bytes(), std::byte{0});
  }
}

void Decode(const PageSection& section, const hwy::float16_t* scales, const std::byte* elements, std::span<float> to) {
  if (IsQuantized(section.type)) {
    HWY_DYNAMIC_DISPATCH(Dequantize)(section, scales, elements, to);
  } else {
    DecodeFloats(elements, section.type, to);
  }
}

void WriteRow(const PagedHead& head, const PageSection& section, size_t slot, const float* row) {
  Encode({row, head.layout.value_size}, section, ScalesOf(head, section, slot), ValueOf(head, section, slot));
}

void ReadRow(const PagedHead& head, const PageSection& section, size_t slot, float* row) {
  Decode(section, ScalesOf(head, section, slot), ValueOf(head, section, slot), {row, head.layout.value_size});
}

}  // namespace

void EncodeFloats(std::span<const float> from, CacheType type, std::byte* to) {
  if (type == CacheType::kF32) {
    std::memcpy(to, from.data(), from.size_bytes());
  } else {
    HWY_DYNAMIC_DISPATCH(ToHalves)(from.data(), from.size(), reinterpret_cast<hwy::float16_t*>(to));
  }
}

void DecodeFloats(const std::byte* from, CacheType type, std::span<float> to) {
  if (type == CacheType::kF32) {
    std::memcpy(to.data(), from, to.size_bytes());
  } else {
    HWY_DYNAMIC_DISPATCH(FromHalves)(reinterpret_cast<const hwy::float16_t*>(from), to.size(), to.data());
  }
}

void WriteKey(const PagedHead& head, size_t slot, const float* key) {
  const PageSection keys = head.layout.keys();
  alignas(float) std::byte row[kMaxHeadSize * sizeof(float)];
  Encode({key, head.layout.key_size}, keys, ScalesOf(head, keys, slot), row);
  CopyKey(keys, row, 1, KeyOf(head, keys, slot), kPageEntries);
  if (head.layout.has_moves) head.move(slot) = 0;
}

void ReadKey(const PagedHead& head, size_t slot, float* key) {
  const PageSection keys = head.layout.keys();
  alignas(float) std::byte row[kMaxHeadSize * sizeof(float)];
  CopyKey(keys, KeyOf(head, keys, slot), kPageEntries, row, 1);
  Decode(keys, ScalesOf(head, keys, slot), row, {key, head.layout.key_size});
  if (head.layout.has_moves && head.move(slot) != 0) RotateKey(*head.rope, head.move(slot), key);
}

void WriteValue(const PagedHead& head, size_t slot, const float* value) {
  if (head.layout.is_latent) return;
  WriteRow(head, head.layout.values(), slot, value);
  if (!head.layout.has_residuals) return;
  float residual[kMaxHeadSize];
  ReadRow(head, head.layout.values(), slot, residual);
  for (size_t c = 0; c < head.layout.value_size; ++c) residual[c] = value[c] - residual[c];
  WriteRow(head, head.layout.residuals(), slot, residual);
}

void ReadValue(const PagedHead& head, size_t slot, float* value) {
  if (head.layout.is_latent) {
    float key[kMaxHeadSize];
    ReadKey(head, slot, key);
    std::copy_n(key, head.layout.value_size, value);
    return;
  }
  ReadRow(head, head.layout.values(), slot, value);
  if (!head.layout.has_residuals) return;
  float residual[kMaxHeadSize];
  ReadRow(head, head.layout.residuals(), slot, residual);
  for (size_t c = 0; c < head.layout.value_size; ++c) value[c] += residual[c];
}

}  // namespace kvsift
#endif
